# From the top of the checkout: docker build -f scripts/Dockerfile -t leveret .

FROM rust:1-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
# A shovel verifies the brokers that it reaches over TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /installed/bin/leveret /usr/local/bin/
RUN useradd --system --uid 999 leveret && install -d -o leveret -m 700 /var/lib/leveret
USER 999
ENV LEVERET_DATA_DIR=/var/lib/leveret
VOLUME /var/lib/leveret
EXPOSE 5672 15672
HEALTHCHECK CMD ["leveret", "ctl", "check_running"]
ENTRYPOINT ["leveret", "--bind", "0.0.0.0"]
