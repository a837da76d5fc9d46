# Your experiment files, datasets, functions and their packages, on top of the evalfleet image.
FROM evalfleet
USER root
COPY requirements.txt .
RUN pip install --no-cache-dir -c /opt/evalfleet/constraints.txt -r requirements.txt
COPY . .
USER 10001
