//! `lapin-client work URL QUEUE` publishes and consumes three jobs, and prints what happens.
//! `lapin-client close URL COUNT` opens and closes that many connections.

use std::error::Error;

use futures_lite::{StreamExt, future};
use lapin::options::{BasicNackOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Connection, ConnectionProperties};

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [command, url, queue] if command == "work" => future::block_on(work(url, queue)),
        [command, url, count] if command == "close" => future::block_on(close(url, count.parse()?)),
        _ => Err("give work URL QUEUE, or close URL COUNT".into()),
    }
}

async fn work(url: &str, queue: &str) -> Outcome {
    let connection = Connection::connect(url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(queue, durable, Default::default()).await?;
    channel.confirm_select(Default::default()).await?;
    for size in [1, 0, 300_000] {
        let (body, persistent) =
            (vec![b'x'; size], BasicProperties::default().with_delivery_mode(2));
        let confirm =
            channel.basic_publish("", queue, Default::default(), &body, persistent).await?;
        println!("confirmed {}", confirm.await?.is_ack());
    }

    channel.basic_qos(1, Default::default()).await?;
    let consumer = channel.basic_consume(queue, "", Default::default(), Default::default()).await?;
    let mut deliveries = consumer.take(4);
    while let Some(delivery) = deliveries.try_next().await? {
        println!("{} bytes, redelivered {}", delivery.data.len(), delivery.redelivered);
        if delivery.data.len() == 1 && !delivery.redelivered {
            delivery.nack(BasicNackOptions { requeue: true, multiple: false }).await?;
        } else {
            delivery.ack(Default::default()).await?;
        }
    }
    Ok(channel.close(200, "done").await?)
}

async fn close(url: &str, count: u32) -> Outcome {
    for _ in 0..count {
        let connection = Connection::connect(url, ConnectionProperties::default()).await?;
        // Dropping the channel would start to close it, and lapin then refuses to close the connection.
        let _channel = connection.create_channel().await?;
        connection.close(200, "done").await?;
    }
    Ok(())
}
