parameters: [lines, count]
env: {LC_ALL: C}
steps:
  tally:
    run: sort "${{ lines }}" | uniq -c > counts
  pick:
    needs: [tally]
    run: sort -k1,1nr -k2 tally/counts | awk 'NR <= ${{ count }}' > top
