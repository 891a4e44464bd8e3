import org.apache.activemq.broker.BrokerService;

/** Runs ActiveMQ Classic on loopback. The arguments are its folder and its port. */
public class Classic {
    public static void main(String[] args) throws Exception {
        var broker = new BrokerService();
        broker.setUseJmx(false);
        broker.setDataDirectory(args[0]);
        broker.addConnector("amqp://127.0.0.1:" + args[1]);
        broker.start();
        broker.waitUntilStopped();
    }
}
