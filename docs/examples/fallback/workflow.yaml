# One reading is no number, so strict fails on purpose and lenient takes over.
name: fallback
send: [readings.txt]
steps:
  strict:
    run: |
      sleep 1
      awk '!/^[0-9]+$/ {print "line " NR " is no number" > "/dev/stderr"; exit 1}' readings.txt
  count:
    needs: [{step: strict, when: running}]      # starts beside strict, and gets none of its files
    run: wc -l < readings.txt > lines
  lenient:
    needs: [{step: strict, when: failed, files: false}]
    run: awk '/^[0-9]+$/' readings.txt > numbers
  report:
    needs: [count, lenient]
    run: awk 'NR == 1 {lines = $1; next} {n++; sum += $1} END {print "mean " sum / n " from " n " of " lines " lines"}' count/lines lenient/numbers
