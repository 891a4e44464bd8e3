import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.HttpURLConnection;
import java.net.URI;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Runs poll loops that POST each record to a URL with their name added. The arguments are that URL, a topic and
 * settings as KEY=VALUE. A line of input, "start NAME" or "stop NAME", starts or closes a consumer.
 */
public class KafkaConsumers {
    static final Set<String> running = ConcurrentHashMap.newKeySet();

    public static void main(String[] args) throws Exception {
        var settings = new HashMap<String, Object>(Map.of("auto.offset.reset", "earliest", "max.poll.records", "50"));
        for (var pair : List.of(args).subList(2, args.length)) settings.put(pair.split("=")[0], pair.split("=", 2)[1]);
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            var name = line.split(" ")[1];
            if (!line.startsWith("start")) running.remove(name);
            else if (running.add(name)) new Thread(() -> consume(name, args[0], args[1], settings)).start();
        }
        System.exit(0);
    }

    static void consume(String name, String url, String topic, Map<String, Object> settings) {
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (running.contains(name)) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var request = (HttpURLConnection) URI.create(url + name).toURL().openConnection();
                    request.setDoOutput(true);
                    request.getOutputStream().write(record.value());
                    request.getInputStream().close();
                }
            }
        } catch (Exception e) {
            e.printStackTrace();
            System.exit(1);
        }
        System.out.println("closed " + name);
    }
}
