# From the root of the checkout: docker build -f deploy/Dockerfile -t clrscope .
FROM rust:1.95-trixie AS build
RUN apt-get update && apt-get install --yes --no-install-recommends clang npm
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:trixie-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/clrscope /usr/local/bin/
VOLUME /var/lib/clrscope
ENTRYPOINT ["clrscope"]
CMD ["agent"]
