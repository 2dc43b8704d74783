# The commonest words of two texts. One component is used twice, and uses another in turn.
name: components
steps:
  market:
    use: parts/top-words.yaml
    with: {text: market.txt}
  harbour:
    use: parts/top-words.yaml
    with: {text: harbour.txt, count: 1}
  report:
    needs: [market, harbour]        # the files of a component's last step appear under the component's name
    run: awk '{print FILENAME, $2, $1}' market/top harbour/top
