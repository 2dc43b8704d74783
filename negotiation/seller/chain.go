package seller

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/span"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
	"github.com/souk/souk/store/blob"
)

// leader returns the contract that another follows, if the site has it.
func (s *Seller) leader(c *contract) *contract {
	f := c.terms.Follows
	if f == nil {
		return nil
	}
	leader := s.contracts[negotiation.ContractID{Epoch: c.ID.Epoch, Number: f.Contract}.Key(c.Buyer)]
	if leader == nil || leader.Rank >= c.Rank || leader.demand.Job != c.demand.Job {
		return nil
	}
	return leader
}

// follow blocks the tasks of a new contract that follows another. Those whose leaders are no longer here go back.
func (s *Seller) follow(c *contract) {
	if c.terms.Follows == nil {
		return
	}
	var ahead span.Set
	if leader := s.leader(c); leader != nil {
		leader.followers, ahead = append(leader.followers, c), leader.unleased()
		for _, l := range leader.leases {
			ahead = ahead.Union(l.Tasks)
		}
	}
	c.Held, c.Blocked = nil, c.Held
	s.giveBack(c, c.Blocked.Minus(ahead))
}

// lead lets the tasks go that follow one which has ended, or gives them back.
func (s *Seller) lead(c *contract, r *work.Result) {
	task := one(r.Task)
	if delete(c.fed, r.Task); !r.OK() {
		s.abandon(c, task)
		return
	}
	for _, f := range c.followers {
		if !f.Blocked.Has(r.Task) {
			continue
		}
		f.Blocked, f.Held = f.Blocked.Minus(task), f.Held.Union(task)
		if as := f.terms.Follows.As; as != "" {
			in := job.TaskInput{Task: r.Task, Input: job.Input{Path: as, Mode: 0o755, Folder: true, Made: true, Content: r.Kept}}
			f.feed(in)
			f.unsaved = append(f.unsaved, in)
		}
		s.changed.Add(f)
	}
}

// abandon gives back the tasks that follow some which will not succeed here.
func (s *Seller) abandon(c *contract, tasks span.Set) {
	for _, f := range c.followers {
		s.giveBack(f, f.Blocked.Intersect(tasks))
	}
}

func (c *contract) feed(in job.TaskInput) {
	if c.fed == nil {
		c.fed = map[int]job.Input{}
	}
	c.fed[in.Task] = in.Input
}

func (c *contract) feedKey(n int) string { return fmt.Sprintf("%s%s/%012d", feedsKey, c.key, n) }

func (s *Seller) storeFeeds(c *contract) {
	for inputs := range slices.Chunk(c.unsaved, 256) {
		negotiation.Put(&s.Out, c.feedKey(c.Feeds), inputs)
		c.Feeds++
	}
	c.unsaved = nil
}

func (s *Seller) restoreFeeds(records negotiation.Reader, c *contract) error {
	return negotiation.Each(records, feedsKey+c.key+"/", func(_ string, inputs *[]job.TaskInput) error {
		for _, in := range *inputs {
			c.feed(in)
		}
		return nil
	})
}

// inputsOf lists the inputs that are some tasks' own.
func (c *contract) inputsOf(tasks span.Set) []job.TaskInput {
	inputs := c.terms.Step.EachOf(tasks)
	if len(c.fed) == 0 {
		return inputs
	}
	for task := range tasks.All() {
		if in, fed := c.fed[task]; fed {
			inputs = append(inputs, job.TaskInput{Task: task, Input: in})
		}
	}
	slices.SortStableFunc(inputs, func(a, b job.TaskInput) int { return cmp.Compare(a.Task, b.Task) })
	return inputs
}

// holders returns the other sites that a contract's inputs may be fetched from. Files pass only within one owner.
func (s *Seller) holders(c *contract) map[blob.Sum][]string {
	if s.Foreign(c.Buyer) {
		return nil
	}
	from := map[blob.Sum][]string{}
	for in := range c.terms.Step.AllInputs {
		for _, site := range in.From {
			if s.Members[site] && !s.Foreign(site) && !slices.Contains(from[in.Content.Sum], site) {
				from[in.Content.Sum] = append(from[in.Content.Sum], site)
			}
		}
	}
	return from
}

// folderKey is the same for the contracts whose tasks start from the same folder.
func folderKey(t *negotiation.Terms) string {
	values := []string{t.Step.Name}
	for _, in := range t.Step.Inputs {
		if in.Made {
			values = append(values, in.Path, string(in.Content.Sum), string(in.Content.Data))
		}
	}
	return t.Origin.Key() + "/" + negotiation.Digest(values...)
}
