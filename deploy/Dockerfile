# From the repository's root: docker build -f deploy/Dockerfile -t evalfleet .
FROM python:3.11-slim AS build
ARG EXTRAS=postgres
WORKDIR /source
COPY . .
RUN python -m venv /opt/evalfleet \
    && /opt/evalfleet/bin/pip install --no-cache-dir -c constraints.txt ".[${EXTRAS}]" \
    && cp constraints.txt /opt/evalfleet/

FROM python:3.11-slim
COPY --from=build /opt/evalfleet /opt/evalfleet
ENV PATH=/opt/evalfleet/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
RUN useradd --uid 10001 --user-group evalfleet && install -d -o evalfleet -g evalfleet /app
WORKDIR /app
# A number, since Kubernetes cannot check runAsNonRoot against a name.
USER 10001
ENTRYPOINT ["evalfleet"]
CMD ["--help"]
