import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.concurrent.CompletableFuture;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.PulsarClient;

/** Sends lines of a key, a tab and a body, in the client's default batches, which mix keys. The arguments are a URL, a token and a topic. */
public class PulsarProducer {
    public static void main(String[] args) throws Exception {
        try (var client = PulsarClient.builder().serviceUrl(args[0]).authentication(AuthenticationFactory.token(args[1])).build();
             var producer = client.newProducer().topic(args[2]).blockIfQueueFull(true).create()) {
            var sent = new ArrayList<CompletableFuture<?>>();
            var lines = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = lines.readLine()) != null; ) {
                var parts = line.split("\t", 2);
                sent.add(producer.newMessage().key(parts[0]).value(parts[1].getBytes()).sendAsync());
            }
            sent.forEach(CompletableFuture::join);
        }
    }
}
