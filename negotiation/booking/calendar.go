package booking

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/availability/gantt"
	"github.com/souk/souk/market/job"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/queue"
)

const (
	// Ahead is how far in the future a booking may start.
	Ahead = 90 * 24 * time.Hour
	// soon is the like for a partner that gets only spare capacity, which nobody can promise for later.
	soon           = time.Minute
	defaultMaxTime = 7 * 24 * time.Hour
	// UsualLead is how long a batch system is taken to need to start an allocation that it has room for.
	UsualLead = 30 * time.Second
	// overhang is how long an allocation outlasts its slot, so that its agent never has to cut a task short.
	overhang = 15 * time.Second
)

// margins is the time around a slot.
type margins struct {
	// notice is the least time to a start. The cores are held from lead before the slot until tail after it.
	notice, lead, tail time.Duration
}

// native reports whether a sale would get the batch system's own reservation, which is for the node's account and for
// cores alone: on one host, or one by one on any.
func (k *Book) native(now time.Time, s *Sale) bool {
	plain := s.Shape.Nodes == 0 && (s.Shape.NTasks <= 1 || s.Shape.NTasks == s.Shape.Size.CPUs)
	return k.config.Native && plain && s.Shape.RunAs == "" && s.Shape.Size.GPUs == 0 && !now.Before(k.barred[s.Shape.Place])
}

func (k *Book) margins(now time.Time, s *Sale, step *job.Step) margins {
	m := margins{notice: 2 * time.Second, lead: cmp.Or(k.config.Lead, UsualLead)}
	switch {
	case k.lrm == queue.Local && step.Booking.Barrier > 0:
		return margins{}
	case k.lrm == queue.Local:
		return margins{notice: time.Second}
	case k.lrm == "oar" && k.native(now, s):
		// OAR starts a container about a minute late, and the job in it a minute after that.
		m.lead = cmp.Or(k.config.Lead, 150*time.Second)
		m.notice = m.lead + 15*time.Second
	case step.Booking.Barrier > 0:
		// The barrier waits for an allocation that is late.
		m.notice, m.lead = 0, k.config.Lead
	}
	// An allocation that starts late must still fit in its reservation, of which Grid Engine keeps the last minute.
	m.tail = overhang + m.lead + 2*time.Minute
	return m
}

// foreign is a reservation that somebody else has in the batch system, as far as is known until a time.
type foreign struct {
	negotiation.Reservation
	partition string
	until     time.Time
}

// Chart is what the site has, less some bars and all bookings that count.
func (k *Book) Chart(now time.Time, capacity gantt.Amounts, bars []gantt.Bar, counts func(*Booking) bool) *gantt.Chart {
	for b := range k.Before(now, gantt.Forever) {
		if counts == nil || counts(b) {
			bars = append(bars, gantt.Bar{From: b.From.Sub(now), To: b.To.Sub(now), Holds: b.Holds, Count: 1})
		}
	}
	k.foreign = slices.DeleteFunc(k.foreign, func(f foreign) bool { return now.After(f.until) })
	for _, f := range k.foreign {
		bars = append(bars, gantt.Bar{From: f.Start.Sub(now), To: f.End.Sub(now), Holds: gantt.Amounts{queue.CoresIn(f.partition): f.CPUs}, Count: 1})
	}
	return gantt.New(capacity, bars)
}

// limits refuses a step that the site would never book, and returns how far ahead it may start.
func (k *Book) limits(now time.Time, s *Sale, step *job.Step, m margins) (time.Duration, *negotiation.Refusal) {
	length, most, ahead := step.Time.Duration(), cmp.Or(k.config.MaxTime, defaultMaxTime), Ahead
	if s.MaxTime > 0 {
		most = min(most, max(s.MaxTime-m.lead-overhang, 0))
	}
	if length > most {
		return 0, negotiation.Never("the cores would be held for %s, and it books at most %s; give a shorter --time", job.FormatTime(length), job.FormatTime(most))
	}
	if t := s.Terms; t != nil {
		if t.Resell {
			return 0, negotiation.Never("an agreement with --resell allows no bookings, since its account also runs other owners' jobs")
		}
		if !t.Compete {
			ahead = m.notice + soon
		}
		if !t.Expires.IsZero() {
			ahead = min(ahead, t.Expires.Sub(now)-length)
		}
		if ahead < m.notice {
			return 0, negotiation.Never("the agreement with it expires before the time would be over")
		}
	}
	return ahead, nil
}

// Calendar previews a step of one core. The job's own bookings are left out,
// so that it can see whether it could start sooner.
func (k *Book) Calendar(now time.Time, buyer string, o *negotiation.Origin, step *job.Step) (*negotiation.Calendar, *negotiation.Refusal) {
	now = now.Round(0)
	sale, refusal := k.site.Sell(now, buyer, o, step)
	if refusal != nil {
		return nil, refusal
	}
	m := k.margins(now, &sale, step)
	ahead, refusal := k.limits(now, &sale, step, m)
	if refusal != nil {
		return nil, refusal
	}
	capacity, bars := k.taken(now)
	for i := range bars {
		// The end of what runs is known to a second or so, and must not have moved past the start when the hold comes.
		bars[i].To = min(bars[i].To+2*time.Second, gantt.Forever)
	}
	chart := k.Chart(now, capacity, bars, func(b *Booking) bool { return o.Job == 0 || b.Buyer != buyer || b.Slot.Origin.Job != o.Job })
	if !k.native(now, &sale) {
		// An allocation would queue behind these.
		for _, w := range k.site.Waiting(sale.Partition) {
			if start := chart.Room(w.Holds).Lasting(0, w.To).First(0, 1); start < gantt.Forever {
				chart.Book(gantt.Bar{From: start, To: start + w.To, Holds: w.Holds, Count: 1})
			}
		}
	}
	core := (&Sale{Cores: sale.Cores}).Holds(1)
	line := func(need gantt.Amounts) gantt.Line {
		return until(chart.Room(need).Lasting(m.lead, step.Time.Duration()+m.tail), ahead)
	}
	empty := gantt.New(capacity, nil)
	most := min(empty.Fits(0, 1, core), job.MaxTasks)
	if refusal := k.vetParts(now, buyer, o, step, min(most, sale.Widest)); refusal != nil {
		return nil, refusal
	}
	return &negotiation.Calendar{
		Clock: now, Cores: line(core), Parts: line(sale.Others), Widest: sale.Widest, Notice: m.notice,
		MostCores: most, MostParts: min(empty.Fits(0, 1, sale.Others), job.MaxTasks),
	}, nil
}

// vetParts refuses a step whose largest part for this site, of those up to some cores, breaks a rule that one core does not.
func (k *Book) vetParts(now time.Time, buyer string, o *negotiation.Origin, step *job.Step, most int) *negotiation.Refusal {
	largest := *step
	for _, p := range step.Booking.Parts {
		if p.Site == k.Site && p.CPUs <= most {
			largest.Need.CPUs = max(largest.Need.CPUs, p.CPUs)
		}
	}
	_, refusal := k.site.Sell(now, buyer, o, &largest)
	return refusal
}

// until ends a line at a time, or sooner if a message could not carry it.
func until(l gantt.Line, end time.Duration) gantt.Line {
	if len(l) >= negotiation.MaxSteps {
		end = min(end, l[negotiation.MaxSteps-1].At)
	}
	return append(slices.DeleteFunc(l, func(s gantt.Step) bool { return s.At >= end }), gantt.Step{At: end})
}

// take fills in a new booking, or says why its slot cannot be had.
func (k *Book) take(now time.Time, b *Booking) *negotiation.Refusal {
	slot := &b.Slot
	sale, refusal := k.site.Sell(now, b.Buyer, &slot.Origin, &slot.Step)
	if refusal != nil {
		return refusal
	}
	m := k.margins(now, &sale, &slot.Step)
	ahead, refusal := k.limits(now, &sale, &slot.Step, m)
	// The hold may have been slow to come.
	const late = 20 * time.Second
	switch in := slot.Start.Sub(now); {
	case refusal != nil:
		return refusal
	case in < -late || !slot.End().After(now):
		return negotiation.NotNow("by its clock the start was %s ago", job.FormatTime(-in.Round(time.Second)))
	case in > ahead:
		return negotiation.NotNow("it takes no booking that starts in more than %s", job.FormatTime(ahead.Round(time.Second)))
	case sale.Rate > slot.Rate:
		return negotiation.NotNow("its price has risen since its preview")
	case k.desk.Room(b.key(), &b.Entry, sale.Rate) < slot.Step.Time.Duration().Microseconds():
		return negotiation.Never("the booking would cost %s credits, which is more than the credit limit leaves", sale.Rate.Over(slot.Step.Time.Duration()))
	}
	from, to, holds := slot.Start.Add(-m.lead), slot.End().Add(m.tail), sale.Holds(sale.Shape.Size.CPUs)
	capacity, bars := k.taken(now)
	chart := k.Chart(now, capacity, bars, nil)
	for _, name := range slices.Sorted(maps.Keys(holds)) {
		if free := chart.Free(name).Least(from.Sub(now), to.Sub(now)); free < holds[name] {
			return negotiation.NotNow("it has %d %s free at that time, and %d were asked for", max(free, 0), name, holds[name])
		}
	}
	b.From, b.To, b.Holds, b.Shape, b.Partition = from, to, holds, sale.Shape, sale.Partition
	b.Rate, b.Entry.RunAs, b.State, b.Sure = sale.Rate, sale.Shape.RunAs, negotiation.Verified, k.lrm == queue.Local
	if k.native(now, &sale) {
		b.State, b.Reservation = negotiation.Pencilled, k.newTag()
	}
	return nil
}

// learn notes what kept the batch system from making a reservation, so that the next preview offers another time.
func (k *Book) learn(now time.Time, b *Booking, others []negotiation.Reservation) {
	const remember = 10 * time.Minute
	k.foreign = slices.DeleteFunc(k.foreign, func(f foreign) bool { return f.partition == b.Partition && f.Name != "" })
	for _, r := range others {
		if !k.Ours(r.Name) {
			r.End = r.End.Add(time.Second)
			k.foreign = append(k.foreign, foreign{r, b.Partition, now.Add(remember)})
		}
	}
	capacity, bars := k.site.Taken(now)
	if chart := k.Chart(now, capacity, bars, func(o *Booking) bool { return o != b }); chart.Fits(b.From.Sub(now), b.To.Sub(now), b.Holds) == 0 {
		return
	}
	// The cores may lie on too many hosts. Each such refusal rules out a start twice as long as the one before.
	name, skip := queue.CoresIn(b.Partition), time.Minute
	for _, f := range k.foreign {
		if f.Name == "" && f.partition == b.Partition {
			skip = min(2*skip, 24*time.Hour)
		}
	}
	cores := capacity[name] - b.Holds[name] + 1
	k.foreign = append(k.foreign, foreign{negotiation.Reservation{Start: b.From, End: b.Slot.Start.Add(skip), CPUs: cores}, b.Partition, now.Add(remember)})
}
