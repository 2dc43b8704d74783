package slurm

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/availability"
	"github.com/souk/souk/lrm/command"
)

// table runs squeue or sinfo and returns a row of the fields for each record. Slurm escapes nothing, and a job's name
// may hold anything. So free text must be the last field, and each record ends in a mark that nobody can guess.
func (d *Driver) table(ctx context.Context, name string, fields []string, args ...string) ([][]string, error) {
	mark := "~" + rand.Text()[:12]
	out, err := d.run.Ask(ctx, name, append(args, "--noheader", "--Format="+strings.Join(fields, ":|,")+":"+mark)...)
	if err != nil {
		return nil, err
	}
	return readTable(name, out, mark, len(fields))
}

func readTable(name, out, mark string, width int) ([][]string, error) {
	var rows [][]string
	for {
		record, rest, found := strings.Cut(out, mark+"\n")
		// Lines before the first field are the name of the cluster, or a site's banner.
		head, _, isRow := strings.Cut(record, "|")
		if !found && !isRow && (strings.TrimSpace(record) == "" || strings.HasPrefix(record, "CLUSTER: ")) {
			return rows, nil
		}
		row := strings.SplitN(record[strings.LastIndexByte(head, '\n')+1:], "|", width)
		if !found || len(row) != width {
			return nil, command.Unreadable(name, record)
		}
		rows, out = append(rows, row), rest
	}
}

var (
	hostFields = []string{"Partition", "Available", "Time", "DefaultTime", "NodeList", "StateLong", "CPUsState", "Memory", "Gres", "GresUsed"}
	jobFields  = []string{
		"JobID", "State", "PriorityLong", "Partition", "NodeList", "ArrayTaskID", "TimeLeft", "NumCPUs", "NumNodes", "NumTasks",
		"tres-alloc", "tres-per-job", "tres-per-node", "tres-per-task", "Reason", "Name",
	}
)

// Snapshot implements lrm.Driver.
func (d *Driver) Snapshot(ctx context.Context) (availability.Snapshot, error) {
	hosts, err := d.table(ctx, "sinfo", hostFields, "--Node")
	if err != nil {
		return availability.Snapshot{}, err
	}
	// --all, because jobs of hidden partitions use the same hosts.
	jobs, err := d.table(ctx, "squeue", jobFields, "--all", "--states=PENDING,RUNNING,CONFIGURING,COMPLETING")
	if err != nil {
		return availability.Snapshot{}, err
	}
	return snapshot(hosts, jobs), nil
}

func snapshot(hosts, jobs [][]string) availability.Snapshot {
	var c command.Census
	for _, row := range hosts {
		addHost(&c, row)
	}
	var waiting []queued
	for _, row := range jobs {
		switch j := readJob(row); {
		case !j.pending:
			c.Running(j.Booking, expand(j.hosts))
		case j.priority > 0 && !stuck.MatchString(j.reason) && !aside.MatchString(j.reason):
			waiting = append(waiting, j)
		}
	}
	slices.SortFunc(waiting, func(a, b queued) int { return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.id, b.id)) })
	for _, j := range waiting {
		for partition := range strings.SplitSeq(j.partitions, ",") {
			c.Waiting(partition, j.Booking, j.tasks)
		}
	}
	return c.Snapshot()
}

var (
	// down matches the states of a host that starts no jobs. A last * is silence and $ maintenance; a host that is only
	// powered off to save energy (~) starts on demand.
	down = regexp.MustCompile(`down|drain|fail|maint|future|inval|unknown|reboot|reserved|blocked|[*$]`)
	// aside matches the reasons of jobs that wait for something other than room, and so are ahead of nobody.
	aside = regexp.MustCompile(`^(Dependency|BeginTime|JobArrayTaskLimit|Reservation|Licenses|QOS|Assoc|Max)`)
)

func addHost(c *command.Census, row []string) {
	name, isDefault := strings.CutSuffix(row[0], "*")
	p := availability.Partition{Name: name, Default: isDefault, Closed: row[1] != "up", MaxTime: command.Duration(row[2])}
	p.DefaultTime = cmp.Or(command.Duration(row[3]), p.MaxTime)
	c.Partition(p)
	cpus := strings.Split(row[6], "/") // allocated/idle/other/total
	if len(cpus) != 4 || command.Number(cpus[3]) == 0 {
		return // A partition without hosts.
	}
	h := availability.Host{
		Name: row[4], Down: down.MatchString(row[5]), Reserved: row[5] == "reserved",
		CPUs: command.Number(cpus[3]), FreeCPUs: command.Number(cpus[1]), MemMB: command.Number(row[7]),
	}
	h.GPUs, h.GPUType = gpus(row[8])
	used, _ := gpus(row[9])
	h.FreeGPUs = h.GPUs - used
	c.Host(name, h)
}

type queued struct {
	availability.Booking
	pending                   bool
	id, tasks                 int
	priority                  uint64
	partitions, hosts, reason string
}

func readJob(row []string) queued {
	j := queued{id: command.Number(row[0]), pending: row[1] == "PENDING", partitions: row[3], hosts: row[4], reason: row[14]}
	j.priority, _ = strconv.ParseUint(row[2], 10, 64)
	indexes, throttle, throttled := strings.Cut(row[5], "%")
	if j.tasks = command.Tasks(indexes); throttled {
		j.tasks = min(j.tasks, command.Number(throttle))
	}
	j.Name, j.CPUs, j.Time = row[15], command.Number(row[7]), command.Duration(row[6])
	if row[1] == "COMPLETING" || row[6] == "0:00" || row[6] == "INVALID" { // INVALID is a job past its limit.
		j.Time = time.Second
	}
	// tres-alloc counts GPUs only at sites that account for them.
	for i, times := range []int{1, 1, command.Number(row[8]), command.Number(row[9])} {
		if n, _ := gpus(row[10+i]); j.GPUs == 0 {
			j.GPUs = n * max(times, 1)
		}
	}
	return j
}

var gpuItem = regexp.MustCompile(`(?:^|,)(?:gres[:/])?gpu(?::(\(null\)|[^:=,(]*[^:=,(\d][^:=,(]*|\d+[:=]))?(?::no_consume)?[:=]?(\d*)`)

// gpus counts the GPUs in a list of resources, and names their commonest type. Releases differ: "gpu:a100:4(S:0-1)",
// "gres:gpu:2", "gres/gpu", "cpu=8,gres/gpu=2,gres/gpu:a100=2".
func gpus(list string) (count int, kind string) {
	if !strings.Contains(list, "gpu") {
		return 0, ""
	}
	var plain, typed, most int
	for _, at := range gpuItem.FindAllStringSubmatchIndex(list, -1) {
		if end := at[1]; end < len(list) && list[end] != ',' && list[end] != '(' {
			continue // Another resource, such as gpumem.
		}
		n := command.Number(cmp.Or(list[at[4]:at[5]], "1"))
		if at[2] < 0 || list[at[2]] == '(' {
			plain += n
			continue
		}
		if typed += n; n > most {
			most, kind = n, strings.TrimRight(list[at[2]:at[3]], ":=")
		}
	}
	return max(plain, typed), kind
}

// maxHosts bounds the hosts of one job.
const maxHosts = 100_000

// expand lists the hosts of an expression such as "a[01-03,7],r[1-2]n[1-4]".
func expand(list string) []string {
	var hosts []string
	names := []string{""} // The hosts of the item being read.
	for list += ","; list != ""; {
		at := strings.IndexAny(list, "[,")
		if at < 0 {
			break
		}
		text, sign := list[:at], list[at]
		list = list[at+1:]
		if sign == ',' {
			for _, name := range names[:min(len(names), maxHosts-len(hosts))] {
				hosts = append(hosts, name+text)
			}
			names = []string{""}
			continue
		}
		var ranges string
		ranges, list, _ = strings.Cut(list, "]")
		var longer []string
		for _, name := range names {
			for part := range strings.SplitSeq(ranges, ",") {
				from, to, _ := strings.Cut(part, "-")
				for n := command.Number(from); n <= command.Number(cmp.Or(to, from)) && len(hosts)+len(longer) < maxHosts; n++ {
					longer = append(longer, fmt.Sprintf("%s%s%0*d", name, text, len(from), n))
				}
			}
		}
		names = longer
	}
	return hosts
}
