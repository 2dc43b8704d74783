# For Snakemake 8 and later, with snakemake-executor-plugin-cluster-generic.
executor: cluster-generic
cluster-generic-submit-cmd: souk submit --chdir . --cpus {threads} --mem {resources.mem_mb}M --time {resources.runtime}
cluster-generic-status-cmd: souk status --word
cluster-generic-cancel-cmd: souk cancel
cluster-generic-cancel-nargs: 1
# A runtime of 0 leaves the limit to the site.
default-resources: [mem_mb=1000, runtime=0]
jobs: 100
latency-wait: 60
