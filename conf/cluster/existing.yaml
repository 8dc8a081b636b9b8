# A dask cluster that is already running. Give its address or its scheduler file.
kind: existing
address: null         # such as tls://node17:8786
scheduler_file: null
tls_ca_file: null     # for a tls:// address; null: as dask's own configuration says
tls_cert: null
tls_key: null
patience: 60          # seconds to wait while the cluster has no worker; null: no limit
