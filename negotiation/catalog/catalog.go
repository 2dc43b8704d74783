// Package catalog is the machine that keeps the list of data sets, which all sites of one owner share. Each sends the
// others its whole list when that changes, when it meets them and now and then; the later word on each copy wins.
package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
)

const copiesKey = "catalog/"

// Catalog is one site's list.
type Catalog struct {
	*negotiation.Context
	copies   map[string]negotiation.Copy
	reminder negotiation.Alarm
}

// Open returns the catalog as its records left it.
func Open(ctx *negotiation.Context, records negotiation.Reader) (c *Catalog, err error) {
	c = &Catalog{Context: ctx}
	c.reminder.Ring = c.announce
	c.copies, err = negotiation.Load[negotiation.Copy](records, copiesKey)
	return c, err
}

func key(c negotiation.Copy) string { return c.Name + "/" + c.Site + "/" + c.User }

func (c *Catalog) all() []negotiation.Copy {
	var all []negotiation.Copy
	for _, key := range slices.Sorted(maps.Keys(c.copies)) {
		all = append(all, c.copies[key])
	}
	return all
}

// List returns the copies that a user may use: the operator's, and after each their own.
func (c *Catalog) List(user string) []negotiation.Copy {
	return slices.DeleteFunc(c.all(), func(d negotiation.Copy) bool { return d.Path == "" || d.User != "" && d.User != user })
}

// Set says where a checked copy lies, or with no Path that it is gone.
func (c *Catalog) Set(now time.Time, d negotiation.Copy) error {
	old, known := c.copies[key(d)]
	if _, member := c.Members[d.Site]; !member && d.Path != "" {
		return fmt.Errorf("there is no site %s; souk peers lists them", d.Site)
	}
	if !known && len(c.copies) >= negotiation.MaxCopies {
		return errors.New("the list of data sets is full; reuse a name")
	}
	// The time keeps two sites that have not heard each other apart, and the count a slow clock from losing.
	d.Version = max(old.Version+1, now.UnixMilli())
	c.keep(d)
	c.announce(now)
	return nil
}

func (c *Catalog) keep(d negotiation.Copy) {
	c.copies[key(d)], c.Out.Urgent = d, true
	negotiation.Put(&c.Out, copiesKey+key(d), d)
}

func (c *Catalog) announce(now time.Time) {
	for _, site := range slices.Sorted(maps.Keys(c.Members)) {
		c.Reached(now, site)
	}
}

// Reached tells a site of the same owner the list.
func (c *Catalog) Reached(now time.Time, site string) {
	if len(c.copies) > 0 && site != c.Site && !c.Foreign(site) {
		c.Out.Send(site, negotiation.Message{Catalog: c.all()})
		c.Clock.SetBy(&c.reminder, now.Add(5*time.Minute))
	}
}

// Hear takes another site's list.
func (c *Catalog) Hear(site string, copies []negotiation.Copy) {
	for _, d := range copies {
		old, known := c.copies[key(d)]
		if !c.Foreign(site) && cmp.Or(cmp.Compare(d.Version, old.Version), cmp.Compare(d.Path, old.Path)) > 0 && (known || len(c.copies) < negotiation.MaxCopies) {
			c.keep(d)
		}
	}
}

// Locate fills in where the data sets of some steps lie, for those that do not say.
func (c *Catalog) Locate(user string, steps []job.Step) error {
	places := map[string]job.BySite{}
	for _, d := range c.List(user) {
		if places[d.Name] == nil {
			places[d.Name] = job.BySite{}
		}
		places[d.Name][d.Site] = d.Path
	}
	for i := range steps {
		for name, paths := range steps[i].Data {
			if len(paths) == 0 && places[name] == nil {
				return fmt.Errorf("there is no data set %s; say where it lies with: souk data add %[1]s SITE:PATH", name)
			} else if len(paths) == 0 {
				steps[i].Data[name] = places[name]
			}
		}
	}
	return nil
}
