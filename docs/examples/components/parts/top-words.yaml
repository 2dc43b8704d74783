parameters:
  text:                             # no default, so it must be given
  count: 2
steps:
  words:
    send: ["../${{ text }}"]        # from this file's folder; it lands under its last part
    run: tr -cs 'A-Za-z' '\n' < "${{ text }}" | tr 'A-Z' 'a-z' > all
  rank:
    needs: [words]
    use: rank.yaml
    with: {lines: words/all, count: "${{ count }}"}
