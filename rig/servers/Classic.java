import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.ConnectionInfo;
import org.apache.activemq.plugin.StatisticsBrokerPlugin;

/** Runs two ActiveMQ Classic brokers on loopback. The arguments are their folder and the first of four ports. */
public class Classic {
    public static void main(String[] args) throws Exception {
        int port = Integer.parseInt(args[1]);

        var stock = broker("stock", args[0]);
        stock.setPersistent(false);
        stock.addConnector("amqp://127.0.0.1:" + (port + 3));
        stock.start();

        BrokerPlugin logins = next -> new BrokerFilter(next) {
            public void addConnection(ConnectionContext context, ConnectionInfo info) throws Exception {
                if (info.getUserName() != null && !"rig-secret".equals(info.getPassword())) throw new SecurityException("User name or password is invalid.");
                super.addConnection(context, info);
            }
        };
        var tuned = broker("tuned", args[0]);
        tuned.setPlugins(new BrokerPlugin[] {new StatisticsBrokerPlugin(), logins});
        tuned.addConnector("amqp://127.0.0.1:" + port + "?wireFormat.idleTimeout=6000");
        tuned.addConnector("amqp+ssl://127.0.0.1:" + (port + 1));
        tuned.addConnector("tcp://127.0.0.1:" + (port + 2));
        tuned.start();
        System.out.println("both brokers are up");
        tuned.waitUntilStopped();
    }

    static BrokerService broker(String name, String folder) {
        var broker = new BrokerService();
        broker.setBrokerName(name);
        broker.setUseJmx(false);
        broker.setDataDirectory(folder);
        return broker;
    }
}
