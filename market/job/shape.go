package job

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// shape is the options that size a task. Zero means not given. settleShape multiplies them out as Slurm does.
type shape struct {
	cpusPerTask, cpusPerGPU, minCPUs  int
	ntasks, tasksPerNode, tasksPerGPU int
	minNodes, maxNodes, sockets       int
	nodes                             use
	// memory is --mem, --mem-per-cpu or --mem-per-gpu, and memMB its value.
	memory use
	memMB  int
	// gpus holds the options that ask for GPUs, by name.
	gpus map[string]gpuCount
}

type gpuCount struct {
	use
	kind string
	n    int
}

func count(field func(*shape) *int) setter {
	return func(r *request, u use) (err error) {
		*field(&r.shape), err = parseCount(u.value, 1, maxCount)
		return err
	}
}

func setSockets(r *request, u use) (err error) {
	if r.shape.sockets, err = parseCount(u.value, 1, maxCount); err != nil {
		return err
	}
	return tune(r, u)
}

func setNodes(r *request, u use) error {
	least, most, ranged := strings.Cut(u.value, "-")
	if !ranged {
		most = least
	} else if least == "" && u.layer == sbatchLine {
		least = "1"
	}
	low, errLow := parseCount(least, 1, maxCount)
	high, errHigh := parseCount(most, low, maxCount)
	if errLow != nil || errHigh != nil {
		return fmt.Errorf("%q is not a number of machines; write a whole number from 1, or a rising range such as 2-4", u.value)
	}
	r.shape.nodes, r.shape.minNodes, r.shape.maxNodes = u, low, high
	return nil
}

func setMemory(r *request, u use) (err error) {
	s := &r.shape
	if s.memory.layer == u.layer && s.memory.option != u.option {
		return fmt.Errorf("it cannot go with %s; keep one of the two", s.memory.place)
	}
	s.memory = u
	s.memMB, err = ParseSize(u.value)
	return err
}

func (s *shape) wantsAllMemory() bool {
	return s.memory.given() && s.memMB == 0 && s.memory.option.Name != "mem-per-gpu"
}

var (
	gpuAmount = regexp.MustCompile(`^(?:(\w[\w.+-]*):)?(\d+)$`)
	// gpuGres also matches a type with no number, and a bare "gpu".
	gpuGres  = regexp.MustCompile(`^(?:gres[:/])?gpu(?::(.*))?$`)
	namesGPU = regexp.MustCompile(`(?i)(^|[,/:])gpu($|[,:=])`)
)

func setGPUs(r *request, u use) error {
	m := gpuAmount.FindStringSubmatch(u.value)
	if m == nil {
		return fmt.Errorf("%q is not a number of GPUs; write N or TYPE:N, as in 2 or a100:2, for one type only", u.value)
	}
	n, err := parseCount(m[2], 0, maxCount)
	maps.DeleteFunc(r.shape.gpus, func(_ string, g gpuCount) bool { return g.layer < u.layer })
	r.shape.gpus[u.option.Name] = gpuCount{u, m[1], n}
	return err
}

// setGres takes the GPUs out of a list of generic resources, and leaves the rest to Slurm.
func setGres(r *request, u use) error {
	delete(r.shape.gpus, u.option.Name)
	delete(r.demands, u.option.Name)
	var gpus, others []string
	for item := range strings.SplitSeq(u.value, ",") {
		if m := gpuGres.FindStringSubmatch(item); m != nil {
			amount := cmp.Or(m[1], "1")
			if !gpuAmount.MatchString(amount) && !strings.Contains(amount, ":") && !strings.HasPrefix(amount, "-") {
				amount += ":1"
			}
			gpus = append(gpus, amount)
		} else if item != "" && !strings.EqualFold(item, "none") {
			others = append(others, item)
		}
	}
	if u.value = strings.Join(others, ","); u.value != "" {
		if err := demand(r, u); err != nil {
			return err
		}
	}
	if u.value = strings.Join(gpus, ","); u.value != "" {
		return setGPUs(r, u)
	}
	return nil
}

// settleShape sets Need, NTasks, Nodes and GPUType. It returns options that tell Slurm how the same total is laid out.
func (r *request) settleShape() (layout []string, err error) {
	s, b := &r.shape, &r.step.Batch
	if b.GPUType, err = s.gpuType(); err != nil {
		return nil, err
	}
	b.NTasks, b.Nodes = s.spread()
	switch {
	case b.Nodes > 0 && b.Nodes < s.minNodes:
		r.ignore(s.nodes, fmt.Sprintf("--ntasks is %d, so no more machines than that are used", b.NTasks))
	case s.minNodes < s.maxNodes && b.Nodes > 0:
		r.ignore(s.nodes, fmt.Sprintf("Souk asks for one number of machines, here %d", b.Nodes))
	case s.minNodes < s.maxNodes:
		r.ignore(s.nodes, "the batch system chooses the number of machines")
	}
	nodes := max(b.Nodes, 1)
	processes := cmp.Or(b.NTasks, nodes)

	need := &r.step.Need
	need.GPUs = s.totalGPUs(processes, nodes)
	if need.GPUs == 0 {
		b.GPUType = ""
	}
	if g := s.gpus["gpus-per-socket"]; g.given() && s.sockets == 0 {
		return nil, g.wrap(errors.New("it needs --sockets-per-node; or use --gpus-per-node"))
	}
	perProcess := cmp.Or(s.cpusPerTask, divideUp(s.cpusPerGPU*need.GPUs, processes), 1)
	need.CPUs = processes * max(perProcess, divideUp(s.minCPUs*nodes, processes))
	if need.MemMB, err = s.totalMemory(*need, nodes); err != nil {
		return nil, s.memory.wrap(err)
	}

	if s.tasksPerNode > 0 && processes == s.tasksPerNode*nodes {
		layout = append(layout, "--ntasks-per-node="+strconv.Itoa(s.tasksPerNode))
	}
	if g := s.gpus["gpus-per-task"]; g.n > 0 && b.NTasks*g.n == need.GPUs {
		layout = append(layout, gpusPerTask(b, *need))
	}
	return layout, nil
}

// gpusPerTask is the one GPU option that may go to Slurm, which binds each process to its own GPUs for it.
func gpusPerTask(b *Batch, need Resources) string {
	return "--gpus-per-task=" + strings.TrimPrefix(b.GPUType+":", ":") + strconv.Itoa(need.GPUs/max(b.NTasks, 1))
}

// spread works out the numbers of processes and machines. Either stays zero if nothing implies it.
func (s *shape) spread() (ntasks, nodes int) {
	ntasks, nodes = s.ntasks, s.minNodes
	total := s.gpus["gpus"].n
	if perNode := s.gpusPerNode(); nodes == 0 && perNode > 0 {
		nodes = divideUp(total, perNode)
	}
	switch perTask := s.gpus["gpus-per-task"].n; {
	case ntasks > 0:
	case s.tasksPerNode > 0:
		nodes = max(nodes, 1)
		ntasks = s.tasksPerNode * nodes
	case s.tasksPerGPU > 0:
		ntasks = s.tasksPerGPU * min(max(total, s.gpusPerNode()*max(nodes, 1)), maxCount+1)
	case perTask > 0:
		ntasks = total / perTask
	}
	switch {
	case ntasks == 0:
	case s.tasksPerNode > 0:
		nodes = min(max(nodes, divideUp(ntasks, s.tasksPerNode)), cmp.Or(s.maxNodes, ntasks), ntasks)
	case s.minNodes == 1 && s.maxNodes > 1 && ntasks > 1:
		// One machine may be too small for them, and only the batch system knows.
		nodes = 0
	default:
		nodes = min(nodes, ntasks)
	}
	// Past the limit the count is refused anyway, and this keeps later products from overflowing.
	return min(ntasks, maxCount+1), nodes
}

func (s *shape) gpusPerNode() int {
	return max(s.gpus["gres"].n, s.gpus["gpus-per-node"].n, s.gpus["gpus-per-socket"].n*s.sockets)
}

func (s *shape) totalGPUs(processes, nodes int) int {
	n := max(s.gpus["gpus"].n, s.gpusPerNode()*nodes, s.gpus["gpus-per-task"].n*processes)
	if len(s.gpus) == 0 && s.tasksPerGPU > 0 {
		n = divideUp(s.ntasks, s.tasksPerGPU)
	}
	return min(n, maxCount+1)
}

func (s *shape) gpuType() (string, error) {
	var typed gpuCount
	for _, name := range slices.Sorted(maps.Keys(s.gpus)) {
		g := s.gpus[name]
		if g.kind == "" {
			continue
		}
		if typed.given() && typed.kind != g.kind {
			return "", g.wrap(fmt.Errorf("it asks for %s, but %s for %s; keep one type", g.kind, typed.place, typed.kind))
		}
		typed = g
	}
	return typed.kind, nil
}

func (s *shape) totalMemory(need Resources, nodes int) (int, error) {
	if s.memMB == 0 {
		return 0, nil
	}
	times := nodes
	switch s.memory.option.Name {
	case "mem-per-cpu":
		times = need.CPUs
	case "mem-per-gpu":
		if times = need.GPUs; times == 0 {
			return 0, errors.New("the job asks for no GPU; add --gpus, or use --mem")
		}
	}
	if times > MaxMemMB/s.memMB {
		return 0, fmt.Errorf("%d times %s is more memory than any cluster has", times, s.memory.value)
	}
	return s.memMB * times, nil
}

func divideUp(a, b int) int { return (a + b - 1) / b }
