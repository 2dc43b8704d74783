package plan

// Entry is a plan as it is shown to a person, with the names that lead to it.
type Entry struct {
	Plan
	Names []string
}

// menuSize is about how many plans a person can compare.
const menuSize = 9

// Menu returns the named plans for n tasks and an even selection of the others on the frontier, fastest first.
func Menu(offers []Offer, n int) []Entry {
	frontier := Frontier(offers, n)
	names := make([][]string, len(frontier))
	for _, name := range Names {
		i, _ := Choose(frontier, name)
		names[i] = append(names[i], name)
	}
	var menu []Entry
	stride := (len(frontier) + menuSize - 1) / menuSize
	for i, p := range frontier {
		if i%stride == 0 || len(names[i]) > 0 {
			menu = append(menu, Entry{p, names[i]})
		}
	}
	return menu
}
