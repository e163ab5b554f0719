//! A program with the broker inside it. It answers each request in capitals, on one thread.

use std::time::Duration;

use leveret::{Config, Message, Queue, Server};

fn main() -> Result<(), leveret::Error> {
    let config = Config::in_memory().port(0).user("caller", "secret");
    let mut server = Server::bind(config.queue(Queue::durable("requests")))?;
    println!("amqp://caller:secret@{}", server.addresses()[0]);

    let mut link = server.link("/")?;
    link.consume("requests", 10)?;
    while let Some(request) = link.receive(Duration::from_secs(60))? {
        let Some(reply_to) = request.reply_to() else { break };
        let answer = request.body().to_ascii_uppercase();
        let reply = Message::new(&answer).correlation_id(request.correlation_id().unwrap_or(""));
        link.publish("", reply_to, &reply)?;
        link.wait_for_confirms()?;
        link.ack(&request)?;
    }
    drop(link);
    server.shut_down()
}
