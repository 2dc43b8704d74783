package schedule

import (
	"cmp"
	"slices"
)

// renumber sorts the tasks of arrays by site, as each range of numbers at a site becomes a contract. Steps that Each
// needs join are sorted as one, and only among neighbours in the same state, so the schedule is the same but for names.
func (g *graph) renumber(d *draft) {
	for _, family := range g.families() {
		size := 0
		for _, step := range family {
			size = max(size, g.Steps[step].Tasks)
		}
		for from, to := 0, 1; from < size; from, to = to, to+1 {
			for to < size && g.alike(family, from, to) {
				to++
			}
			if to-from > 2 {
				g.sortRange(d, family, from, to)
			}
		}
	}
}

// families lists the arrays in groups that Each needs join.
func (g *graph) families() [][]int {
	root := make([]int, len(g.Steps))
	find := func(i int) int {
		for root[i] != i {
			root[i] = root[root[i]]
			i = root[i]
		}
		return i
	}
	for i := range g.Steps {
		root[i] = i
		for k := range g.Steps[i].Needs {
			n := &g.Steps[i].Needs[k]
			if g.each(i, n) {
				root[find(i)] = find(n.Step)
			}
		}
	}
	var families [][]int
	places := map[int]int{}
	for i := range g.Steps {
		if r := find(i); g.Steps[i].Tasks > 1 || places[r] > 0 {
			if places[r] == 0 {
				families = append(families, nil)
				places[r] = len(families)
			}
			families[places[r]-1] = append(families[places[r]-1], i)
		}
	}
	return families
}

// alike reports whether the tasks of two numbers, a below b, can trade places in all steps of a family.
func (g *graph) alike(family []int, a, b int) bool {
	for _, step := range family {
		n, first := g.Steps[step].Tasks, g.first[step]
		if a < n && (b >= n || g.task(first+a) != g.task(first+b)) {
			return false
		}
	}
	return true
}

func (g *graph) sortRange(d *draft, family []int, from, to int) {
	var rows [][]placement
	for _, step := range family {
		if to <= g.Steps[step].Tasks {
			rows = append(rows, d.tasks[g.first[step]+from:g.first[step]+to])
		}
	}
	order := make([]int, to-from)
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int {
		for _, row := range rows {
			if row[a].site != row[b].site {
				return cmp.Compare(row[a].site, row[b].site)
			}
		}
		return a - b
	})
	for _, row := range rows {
		before := slices.Clone(row)
		for i, k := range order {
			row[i] = before[k]
		}
	}
}
