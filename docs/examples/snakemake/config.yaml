# For Snakemake 7. Later versions read config.v8+.yaml instead.
cluster: souk submit --chdir . --cpus {threads} --mem {resources.mem_mb}M --time {resources.runtime}
cluster-status: souk status --word
cluster-cancel: souk cancel
cluster-cancel-nargs: 1
# A runtime of 0 leaves the limit to the site.
default-resources: [mem_mb=1000, runtime=0]
jobs: 100
latency-wait: 60
