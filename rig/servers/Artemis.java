import java.io.File;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;
import org.apache.activemq.artemis.core.settings.impl.AddressSettings;

/** Runs ActiveMQ Artemis on loopback. The arguments are its folder and its port. */
public class Artemis {
    public static void main(String[] args) throws Exception {
        var config = new ConfigurationImpl();
        config.setBrokerInstance(new File(args[0]));
        config.setSecurityEnabled(false).setJournalType(JournalType.NIO).setMaxDiskUsage(-1);
        config.addAcceptorConfiguration("amqp", "tcp://127.0.0.1:" + args[1] + "?protocols=AMQP");
        config.addAddressSetting("#", new AddressSettings().setAutoDeleteQueues(false).setAutoDeleteAddresses(false));
        new EmbeddedActiveMQ().setConfiguration(config).start();
        Thread.currentThread().join();
    }
}
