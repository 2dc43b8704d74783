name: words
steps:
  split:
    send: [book.txt]
    run: awk '{print > ("part-" NR - 1)}' book.txt
  count:
    needs: [split]
    array: 0-2
    run: wc -w < split/part-$SOUK_TASK > n
  sum:
    needs: [count]
    run: cat count/*/n | awk '{s += $1} END {print s}'
