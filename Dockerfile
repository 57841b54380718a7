FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built
RUN packaging/assemble-image /built/bin/mqstore /image && mkdir /empty

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=10001:10001 /empty /data
USER 10001:10001
VOLUME /data
EXPOSE 9876 10911 8081
HEALTHCHECK CMD ["/mqstore", "ping"]
ENTRYPOINT ["/mqstore"]
CMD ["serve", "/data", "--listen", "0.0.0.0:10911", "--access-keys", "/run/secrets/mqstore-keys"]
