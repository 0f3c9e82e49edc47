# See docs/start/installing.md. Both stages have Debian 12's Python, so the environment can be copied between them.
FROM rust:1-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-dev python3-venv
COPY pyproject.toml README.md LICENSE /src/
COPY core /src/core/
COPY gnocchilite /src/gnocchilite/
RUN python3 -m venv /opt/gnocchilite && /opt/gnocchilite/bin/pip install "/src[all]"

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 8041 --home-dir /var/lib/gnocchilite --create-home gnocchilite
COPY --from=build /opt/gnocchilite /opt/gnocchilite/
ENV PATH=/opt/gnocchilite/bin:$PATH
USER 8041
# The data folder is gnocchilite-data in here, where every command finds it.
WORKDIR /var/lib/gnocchilite
VOLUME /var/lib/gnocchilite
EXPOSE 8041
ENTRYPOINT ["gnocchilite"]
CMD ["serve", "--host", "0.0.0.0"]
