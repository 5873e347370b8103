# Built by `pytest-chaos image`, which supplies BASE and puts pip and pytest in tools/.
ARG BASE=python:3.11-slim
FROM ${BASE}

# More of Debian's packages, for a base that was pulled. One that debian-base.sh made has them.
ARG PACKAGES=

RUN if ! command -v git >/dev/null; then \
        apt-get update \
        && apt-get install -y --no-install-recommends git patch procps ${PACKAGES} \
        && rm -rf /var/lib/apt/lists/*; \
    fi

COPY tools /opt/tools
RUN chmod -R a+rX /opt/tools \
    && python3 -m compileall -qq /opt/tools \
    && site="$(python3 -c 'import site; print(site.getsitepackages()[0])')" \
    && mkdir -p "$site" /home/dev \
    && echo /opt/tools > "$site/tools.pth" \
    && echo 'dev:x:1000:1000::/home/dev:/bin/bash' >> /etc/passwd \
    && echo 'dev:x:1000:' >> /etc/group

USER 1000:1000
CMD ["bash"]
