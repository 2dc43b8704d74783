# Shaped like InterProScan: ten scans of unequal length look at each piece of the input. The sequences are made up, and
# a sleep stands for the time that a real scan takes.
name: proteins
steps:
  split:
    send: [proteins.fa]
    fetch: []
    run: |
      awk '/^>/ {file = "piece-" n++ % 4; printf "%s%s\t", (seen[file]++ ? "\n" : ""), substr($1, 2) > file; next}
           {printf "%s", $0 > file}' proteins.fa
  piece:
    needs: [split]
    array: 0-3
    fetch: []
    run: cp split/piece-$SOUK_TASK sequences
  scan:                             # a subgraph: its steps take these keys, and the array of piece
    needs: [{step: piece, each: true}]
    send: [scan.sh]
    fetch: []
    steps:
      glyco:     {estimate: 0.1s, run: [sh, scan.sh, glyco, 'N[^P][ST]', 0.1]}
      kinase-c:  {estimate: 0.8s, run: [sh, scan.sh, kinase-c, '[ST].[RK]', 0.8]}
      kinase-2:  {estimate: 0.3s, run: [sh, scan.sh, kinase-2, '[ST]..[DE]', 0.3]}
      kinase-a:  {estimate: 0.1s, run: [sh, scan.sh, kinase-a, '[RK][RK].[ST]', 0.1]}
      myristoyl: {estimate: 1.2s, run: [sh, scan.sh, myristoyl, 'G[^EDRKHPFYW]..[STAGCN]', 1.2]}
      amidation: {estimate: 0.2s, run: [sh, scan.sh, amidation, '.G[RK][RK]', 0.2]}
      cysteines: {estimate: 0.5s, run: [sh, scan.sh, cysteines, 'C..C', 0.5]}
      acidic:    {estimate: 0.1s, run: [sh, scan.sh, acidic, '[DE][DE][DE]', 0.1]}
      greasy:    {estimate: 2s, run: [sh, scan.sh, greasy, '[AILV][AILV][AILV][AILV]', 2]}
      leucines:  {estimate: 0.4s, run: [sh, scan.sh, leucines, 'L......L', 0.4]}
  merge:
    needs: [{step: scan, each: true}]
    run: sort scan/*/hits > hits
  report:
    needs: [merge]
    run: awk '{hits[$2] += $3} END {for (scan in hits) print scan, hits[scan]}' merge/*/hits | LC_ALL=C sort
