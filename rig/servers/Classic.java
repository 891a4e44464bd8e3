import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.ConnectionInfo;
import org.apache.activemq.plugin.StatisticsBrokerPlugin;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;

/** Runs ActiveMQ Classic on loopback. The arguments are "stock" or "tuned", its folder, and the first of four ports. */
public class Classic {
    public static void main(String[] args) throws Exception {
        int port = Integer.parseInt(args[2]);
        var broker = new BrokerService();
        broker.setBrokerName(args[0]);
        broker.setDataDirectory(args[1]);
        broker.getSystemUsage().getMemoryUsage().setLimit(700L << 20); // As a new instance has, with its heap of 1 GB.
        if (args[0].equals("stock")) {
            broker.addConnector("amqp://127.0.0.1:" + (port + 3));
        } else {
            ((KahaDBPersistenceAdapter) broker.getPersistenceAdapter()).setJournalDiskSyncStrategy("periodic");
            broker.setPlugins(new BrokerPlugin[] {new StatisticsBrokerPlugin(), logins()});
            broker.addConnector("amqp://127.0.0.1:" + port + "?transport.wireFormat.idleTimeout=6000");
            broker.addConnector("amqp+ssl://127.0.0.1:" + (port + 1) + "?transport.transformer=jms");
            broker.addConnector("tcp://127.0.0.1:" + (port + 2));
        }
        broker.start();
        broker.waitUntilStopped();
    }

    /** Lets anyone in without a name. */
    static BrokerPlugin logins() {
        return next -> new BrokerFilter(next) {
            public void addConnection(ConnectionContext context, ConnectionInfo info) throws Exception {
                if (info.getUserName() != null && !"rig-secret".equals(info.getPassword())) throw new SecurityException("User name or password is invalid.");
                super.addConnection(context, info);
            }
        };
    }
}
