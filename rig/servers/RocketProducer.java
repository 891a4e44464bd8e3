import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Sends lines of a sharding key, a tab and a body. The arguments are a name server, an access key, its secret and a topic. */
public class RocketProducer {
    public static void main(String[] args) throws Exception {
        var producer = new DefaultMQProducer("rig", new AclClientRPCHook(new SessionCredentials(args[1], args[2])));
        producer.setNamesrvAddr(args[0]);
        producer.setSendMsgTimeout(60_000);
        producer.setMqClientApiTimeout(60_000);
        producer.start();
        try {
            awaitRoute(producer, args[3]);
            var lines = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = lines.readLine()) != null; ) {
                var parts = line.split("\t", 2);
                var message = new Message(args[3], parts[1].getBytes());
                MessageAccessor.putProperty(message, "__SHARDINGKEY", parts[0]);
                producer.send(message, new SelectMessageQueueByHash(), parts[0]);
            }
        } finally {
            producer.shutdown();
        }
    }

    /** A send asks for the route only once, with a timeout of 3 s that a busy machine can miss. */
    static void awaitRoute(DefaultMQProducer producer, String topic) throws MQClientException {
        for (int tries = 1; ; tries++) {
            try {
                producer.fetchPublishMessageQueues(topic);
                return;
            } catch (MQClientException e) {
                if (tries == 10) {
                    throw e;
                }
            }
        }
    }
}
