package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The names of plans. The first three lie on the frontier; the others follow a rule, and may be beaten.
const (
	Fastest          = "fastest"
	Balanced         = "balanced"
	Cheapest         = "cheapest"
	ADJSA            = "adjsa"
	PerformancePrior = "performance-prior"
	CostPrior        = "cost-prior"
	RoundRobin       = "round-robin"
	MasterWorker     = "master-worker"
	// HEFT is the classic list scheduler for workflows. For an array it is Fastest.
	HEFT = "heft"
	// Ranked follows the user's rank expression.
	Ranked = "ranked"
)

// Names lists the plans that every job has.
var Names = []string{Fastest, Balanced, Cheapest, PerformancePrior, CostPrior, RoundRobin, MasterWorker, HEFT, ADJSA}

// Ranking is a plan of the user's own: each site in turn gets one task for each of its slots.
type Ranking struct {
	Name  string
	Sites []string
}

var plain = strings.NewReplacer("-", "", "_", "", " ", "")

// Resolve returns the plan's own spelling of a name, which may be written as in performancePrior.
func Resolve(name string, rankings []Ranking) (string, error) {
	known := slices.Clone(Names)
	for _, r := range rankings {
		known = append(known, r.Name)
	}
	for _, k := range append(known, Ranked) {
		if strings.EqualFold(plain.Replace(k), plain.Replace(name)) {
			return k, nil
		}
	}
	return "", fmt.Errorf("%.80q is not a plan; there are %s", name, strings.Join(known, ", "))
}

// Row returns the number, from 1, of the row of a menu that a name stands for, or zero.
func Row(name string) int {
	n, _ := strconv.Atoi(name)
	return max(n, 0)
}
