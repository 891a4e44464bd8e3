import jakarta.jms.ConnectionFactory;
import jakarta.jms.Message;
import jakarta.jms.Session;
import java.io.BufferedReader;
import java.io.InputStreamReader;

/** Sends lines of a message group, a tab and a text. The arguments are a connection factory's class, its URL and a queue. */
public class JmsProducer {
    public static void main(String[] args) throws Exception {
        var factory = (ConnectionFactory) Class.forName(args[0]).getConstructor(String.class).newInstance(args[1]);
        try (var connection = factory.createConnection()) {
            var session = connection.createSession(true, Session.SESSION_TRANSACTED);
            var producer = session.createProducer(session.createQueue(args[2]));
            var lines = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = lines.readLine()) != null; ) {
                var parts = line.split("\t", 2);
                var message = parts[0].startsWith("map") ? map(session, parts[1]) : session.createTextMessage(parts[1]);
                message.setStringProperty("JMSXGroupID", parts[0]);
                message.setIntProperty("length", parts[1].length());
                producer.send(message);
            }
            session.commit();
        }
    }

    /** A key that starts with "map" gets a MapMessage, with a char in it if the text is one. */
    static Message map(Session session, String text) throws Exception {
        var message = session.createMapMessage();
        message.setObject("text", text.length() == 1 ? (Object) text.charAt(0) : text);
        message.setLong("count", 7);
        return message;
    }
}
