import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.DeliverCallback;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Scanner;

/** A Java client that obeys its standard input. test_work_queue.py describes the commands. */
public class JavaClient {
    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        factory.setRequestedHeartbeat(Integer.parseInt(arguments[1]));
        Map<String, Channel> channels = new HashMap<>();
        try (Connection connection = factory.newConnection(); Scanner input = new Scanner(System.in)) {
            while (input.hasNextLine()) {
                String[] words = input.nextLine().split(" ");
                if (!channels.containsKey(words[0])) {
                    channels.put(words[0], connection.createChannel());
                    channels.get(words[0]).confirmSelect();
                }
                Channel channel = channels.get(words[0]);
                try {
                    obey(channel, words);
                    System.out.println("ok");
                } catch (IOException | ShutdownSignalException error) {
                    AMQP.Channel.Close close = (AMQP.Channel.Close) channel.getCloseReason().getReason();
                    System.out.println("closed " + close.getReplyCode() + " " + close.getReplyText());
                }
            }
        }
    }

    private static void obey(Channel channel, String[] words) throws Exception {
        DeliverCallback report = (consumerTag, delivery) -> System.out.println(String.format(
                "delivery %s %d %s %b", words[0], delivery.getEnvelope().getDeliveryTag(),
                new String(delivery.getBody()), delivery.getEnvelope().isRedeliver()));
        switch (words[1]) {
            case "declare" -> channel.queueDeclare(words[2], true, false, false, null);
            case "publish" -> {
                channel.basicPublish("", words[2], MessageProperties.PERSISTENT_TEXT_PLAIN, words[3].getBytes());
                channel.waitForConfirmsOrDie();
            }
            case "qos" -> channel.basicQos(Integer.parseInt(words[2]));
            case "consume" -> channel.basicConsume(words[2], words[3].equals("auto-ack"), report, consumerTag -> {});
            case "ack" -> channel.basicAck(Long.parseLong(words[2]), false);
            case "reject" -> channel.basicReject(Long.parseLong(words[2]), true);
            case "close" -> {
                channel.close();
                return;
            }
            default -> throw new IllegalArgumentException(words[1]);
        }
        channel.exchangeDeclarePassive("amq.direct");
    }
}
