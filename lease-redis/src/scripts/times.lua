-- Returns the start of the last restart wait, and the time.
return { 'times', wait_from, digits(now) }
