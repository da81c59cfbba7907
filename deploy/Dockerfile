# From the repository's root: docker build -f deploy/Dockerfile -t REGISTRY/tracetap:0.1.0 .
ARG BASE=python:3.13-slim
FROM ${BASE}

# Extras of pyproject.toml, comma-separated. The web app needs `ui`.
ARG EXTRAS=tokenizer,ui
# A CA bundle, for a build behind a proxy that inspects TLS.
ARG PIP_CERT
ARG PIP_NO_CACHE_DIR=1

# No TRACETAP_ variable is set here, since it would override the config file.
ENV PATH=/opt/tracetap/bin:$PATH HF_HOME=/tmp/huggingface PYTHONUNBUFFERED=1

RUN useradd --uid 10001 --user-group --create-home tracetap \
    && install -d -o tracetap -g tracetap /var/lib/tracetap

# The dependencies come first, with the package still empty, so that a change of code reuses their layer.
COPY pyproject.toml constraints.txt /src/
RUN python3 -m venv /opt/tracetap \
    && touch /src/README.md \
    && pip install --quiet --constraint /src/constraints.txt "/src[${EXTRAS}]"
COPY . /src
RUN pip install --quiet --no-deps --force-reinstall /src && rm -r /src
# Compile the scrubber's rules now, because the installation is read-only when it runs.
RUN echo | TRACETAP_SECRET=none tracetap scrub > /dev/null

USER 10001:10001
WORKDIR /var/lib/tracetap
EXPOSE 8800 8801
ENTRYPOINT ["tracetap"]
CMD ["--help"]
