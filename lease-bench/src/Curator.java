import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.retry.ExponentialBackoffRetry;

/**
 * Runs empty sections under Curator's locks, on a connection and a thread for each contender.
 *
 * <p>The arguments are ZooKeeper's address, a path, the number of permits, and for each contender
 * "permit", "reader" or "writer". Each line of input is a number of milliseconds to run for, and is
 * answered with the number of sections that followed another contender's.
 */
class Curator {
    /** Waits for a lock, calls `work`, and releases. */
    interface Section {
        void run(Runnable work) throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        var sections = new ArrayList<Section>();
        for (String role : List.of(arguments).subList(3, arguments.length)) {
            var client = CuratorFrameworkFactory.newClient(arguments[0], new ExponentialBackoffRetry(1000, 3));
            client.start();
            sections.add(section(client, arguments[1], Integer.parseInt(arguments[2]), role));
        }
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            System.out.println(measure(sections, Long.parseLong(line)));
        }
        System.exit(0);
    }

    static Section section(CuratorFramework client, String path, int permits, String role) {
        if (role.equals("permit")) {
            var semaphore = new InterProcessSemaphoreV2(client, path, permits);
            return work -> {
                var lease = semaphore.acquire();
                work.run();
                semaphore.returnLease(lease);
            };
        }
        var both = new InterProcessReadWriteLock(client, path);
        InterProcessLock lock = role.equals("reader") ? both.readLock() : both.writeLock();
        return work -> {
            lock.acquire();
            work.run();
            lock.release();
        };
    }

    static int measure(List<Section> sections, long millis) throws Exception {
        var count = new AtomicInteger();
        var last = new AtomicInteger(-1);
        long end = System.nanoTime() + millis * 1_000_000;
        var loops = new ArrayList<Callable<Void>>();
        for (Section section : sections) {
            int contender = loops.size();
            Runnable work = () -> {
                if (last.getAndSet(contender) != contender && System.nanoTime() < end) {
                    count.incrementAndGet();
                }
            };
            loops.add(() -> {
                while (System.nanoTime() < end) {
                    section.run(work);
                }
                return null;
            });
        }
        var threads = Executors.newCachedThreadPool();
        for (Future<Void> loop : threads.invokeAll(loops)) {
            loop.get();
        }
        threads.shutdown();
        return count.get();
    }
}
