# The image needs only what the repo's tests need. Python is not among that.
ARG BASE=node:22-slim
FROM ${BASE}
# The sandbox has no network, so npm would wait in vain for news of its next version.
ENV NPM_CONFIG_UPDATE_NOTIFIER=false
