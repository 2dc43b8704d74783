package gridengine

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/souk/souk/lrm/command"
)

// resource is something that a job can ask for with -l. Grid Engine calls it a complex.
type resource struct {
	name, shortcut string
	exclusive      bool
	// booked is how a request is taken from a host's stock: for each slot (YES), once (JOB), on each HOST, or NO.
	booked string
}

type resources []resource

func (r resource) consumable() bool { return r.booked != "" && r.booked != "NO" }

// find returns the first of the named resources that the site has.
func (rs resources) find(names ...string) resource {
	for _, name := range names {
		if i := slices.IndexFunc(rs, func(r resource) bool { return r.name == name || r.shortcut == name }); i >= 0 {
			return rs[i]
		}
	}
	return resource{}
}

// gpu returns the resource that counts GPUs, or the zero value.
func (rs resources) gpu() resource {
	for _, name := range []string{"gpu", "gpus", "ngpus", "gpu_card", "num_gpu", "cuda"} {
		if r := rs.find(name); r.consumable() {
			return r
		}
	}
	return resource{}
}

func (d *Driver) askResources(ctx context.Context) (resources, error) {
	out, err := d.run.Ask(ctx, "qconf", "-sc")
	if err != nil {
		return nil, err
	}
	return readResources(out)
}

func readResources(out string) (resources, error) {
	var rs resources
	for line := range strings.Lines(out) {
		// name, shortcut, type, relation, requestable, consumable, default, urgency
		if f := strings.Fields(line); len(f) >= 8 && (f[4] == "YES" || f[4] == "FORCED") {
			rs = append(rs, resource{name: f[0], shortcut: f[1], exclusive: f[3] == "EXCL", booked: f[5]})
		}
	}
	if len(rs) == 0 {
		return nil, command.Unreadable("qconf", out)
	}
	return rs, nil
}

// environment is a parallel environment: a way to place a job's slots.
type environment struct {
	name string
	// rule is $pe_slots for one host, $fill_up or $round_robin for anywhere, or the number of slots on each host.
	rule   string
	queues []string
}

// askEnvironments returns those that some queue offers: "smp" first, being the usual name for the plain one.
func (d *Driver) askEnvironments(ctx context.Context) ([]environment, error) {
	out, err := d.run.Ask(ctx, "qconf", "-sq", "*")
	if err != nil {
		return nil, err
	}
	offers := readOffers(out)
	var all []environment
	for _, name := range slices.Sorted(maps.Keys(offers)) {
		out, err := d.run.Ask(ctx, "qconf", "-sp", name)
		if err != nil {
			return nil, err
		}
		at := len(all)
		if name == "smp" {
			at = 0
		}
		all = slices.Insert(all, at, environment{name, command.Last(allocationRule, out), offers[name]})
	}
	return all, nil
}

var (
	allocationRule = regexp.MustCompile(`(?m)^allocation_rule\s+(\S+)`)
	// inList matches a name in a list such as "smp mpi,[@big=smp mpi16]", or the hosts that an entry is for.
	inList = regexp.MustCompile(`\[[^=\]]*=|[^\s,\[\]]+`)
)

// readOffers returns the queues of each parallel environment.
func readOffers(out string) map[string][]string {
	offers := map[string][]string{}
	var queue string
	for line := range strings.Lines(strings.ReplaceAll(out, "\\\n", " ")) {
		switch key, value, _ := strings.Cut(line, " "); key {
		case "qname":
			queue = strings.TrimSpace(value)
		case "pe_list":
			for _, name := range inList.FindAllString(value, -1) {
				if name != "NONE" && command.CheckNames(name) == nil {
					offers[name] = append(offers[name], queue)
				}
			}
		}
	}
	return offers
}
