//! The man page, made from the same definitions as `--help`.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::args::{Args, EXIT_STATUSES};

const DESCRIPTION: &str = "\
lease run takes a named lease in a store that several hosts share, runs a command, and releases the \
lease. While the command runs, heartbeats renew the lease. If they fail, the command and all that it \
started are ended before the lease's time to live (TTL) is over and another host can take it. \
As for flock, --nonblock means --no-wait, and --timeout means --wait.";

const VARIABLES: [(&str, &str); 6] = [
    ("LEASE_STORE", "The store, unless an option names one."),
    (
        "LEASE_CONFIG, LEASE_USE",
        "A configuration file and its block, unless an option names a store.",
    ),
    ("LEASE_TTL", "The TTL, unless --ttl gives it."),
    (
        "LEASE_NAME, LEASE_TOKEN, LEASE_HOLDER",
        "Set for the command: the lease, its fencing token and its owner.",
    ),
    (
        "LEASE_NAME_1, LEASE_TOKEN_1, ...",
        "Set for the command: each lease and its token, in the order given.",
    ),
    ("LEASE_TICK", "Set by lease cron and --once-per: the scheduled time, in RFC 3339."),
];

/// Renders one page for `lease` and all its subcommands, as roff.
pub(crate) fn page() -> io::Result<String> {
    let lease = Args::command().disable_help_subcommand(true);
    let man = Man::new(lease.clone());
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    Roff::new().control("SH", ["DESCRIPTION"]).text([roman(DESCRIPTION)]).to_writer(&mut page)?;
    man.render_options_section(&mut page)?;
    Roff::new().control("SH", ["SUBCOMMANDS"]).to_writer(&mut page)?;
    for subcommand in lease.get_subcommands() {
        render_subcommand(subcommand, &mut page)?;
    }
    render_list("ENVIRONMENT", &VARIABLES, &mut page)?;
    render_list("EXIT STATUS", &EXIT_STATUSES, &mut page)?;
    Ok(String::from_utf8_lossy(&page).into_owned())
}

fn render_subcommand(subcommand: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let title = format!("lease {}", subcommand.get_name());
    let mut subcommand = subcommand.clone().bin_name(&title).disable_help_flag(true);
    // Unlike the generated synopsis, this shows the `--` before the command.
    let usage = subcommand.render_usage().to_string();
    let man = Man::new(subcommand);
    let mut sections = Vec::new();
    man.render_description_section(&mut sections)?;
    man.render_options_section(&mut sections)?;

    Roff::new().control("SS", [title.as_str()]).text([roman(usage)]).to_writer(page)?;
    // Within a subsection, what would be sections are paragraphs.
    for line in String::from_utf8_lossy(&sections).lines() {
        writeln!(page, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
    }
    Ok(())
}

fn render_list(heading: &str, items: &[(&str, &str)], page: &mut Vec<u8>) -> io::Result<()> {
    let mut roff = Roff::new();
    roff.control("SH", [heading]);
    for (term, meaning) in items {
        roff.control("TP", []).text([bold(*term)]).text([roman(*meaning)]);
    }
    roff.to_writer(page)
}
