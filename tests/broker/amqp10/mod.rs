//! AMQP 1.0, frame by frame. Conditions and status codes are RabbitMQ 4.2's.

mod codec;
mod consuming;
mod errors;
mod management;
mod messages;
mod peer;
mod publishing;
