import com.sun.management.OperatingSystemMXBean;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Parallel Consumer in key order, with the handler of meter.go. It prints the result of a second pass, after one to warm up. */
public class Peer {
    static final OperatingSystemMXBean OS = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

    public static void main(String[] args) throws Exception {
        int messages = Integer.parseInt(args[2]);
        pass(args, messages / 4);
        System.out.println(pass(args, messages));
        System.exit(0);
    }

    static String pass(String[] args, int messages) throws Exception {
        var consumer = new KafkaConsumer<>(Map.<String, Object>of(
            "bootstrap.servers", args[0], "group.id", "weir-test-" + UUID.randomUUID(), "enable.auto.commit", "false",
            "auto.offset.reset", "earliest"), new StringDeserializer(), new ByteArrayDeserializer());
        var processor = ParallelStreamProcessor.createEosStreamProcessor(ParallelConsumerOptions.<String, byte[]>builder()
            .consumer(consumer).ordering(ParallelConsumerOptions.ProcessingOrder.KEY).maxConcurrency(Integer.parseInt(args[4]))
            .messageBufferSize(8000).build());
        processor.subscribe(List.of(args[1]));

        var next = new AtomicIntegerArray(Integer.parseInt(args[3]));
        long sleep = Long.parseLong(args[5]);
        boolean tail = Boolean.parseBoolean(args[6]);
        var start = new AtomicLong();
        var disorder = new AtomicBoolean();
        var left = new CountDownLatch(messages);
        long cpu = OS.getProcessCpuTime();
        processor.poll(context -> {
            start.compareAndSet(0, System.nanoTime());
            var value = ByteBuffer.wrap(context.value());
            int key = value.getInt(), seq = value.getInt(), index = value.getInt();
            try {
                Thread.sleep(tail && (index * (int) 2654435761L >>> 8) % 100 == 0 ? 500 : sleep);
            } catch (InterruptedException e) {
                throw new IllegalStateException(e);
            }
            if (next.getAndIncrement(key) != seq) disorder.set(true);
            left.countDown();
        });
        for (long was = -1; !left.await(10, TimeUnit.SECONDS) && left.getCount() != was; ) was = left.getCount();
        if (left.getCount() > 0 || disorder.get()) {
            System.err.println(left.getCount() + " messages did not come; out of order: " + disorder.get());
            System.exit(1);
        }
        double seconds = (System.nanoTime() - start.get()) / 1e9, used = OS.getProcessCpuTime() - cpu;
        processor.closeDontDrainFirst();
        double peak = Double.parseDouble(Files.readString(Path.of("/proc/self/status")).split("VmHWM:")[1].split("kB")[0]) * 1024 / 1e6;
        return String.format(Locale.ROOT, "{\"Rate\":%f,\"CPU\":%f,\"PeakMB\":%f,\"Allocs\":-1}", messages / seconds, used / messages, peak);
    }
}
