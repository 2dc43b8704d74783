package gridengine

import (
	"cmp"
	"context"
	"encoding/xml"
	"regexp"
	"slices"
	"time"

	"github.com/souk/souk/lrm"
	"github.com/souk/souk/lrm/command"
	"github.com/souk/souk/negotiation"
	"github.com/souk/souk/negotiation/work"
)

type reservations struct {
	XMLName xml.Name `xml:"qrstat"`
	All     []struct {
		ID      string   `xml:"id"`
		Name    work.Tag `xml:"name"`
		Start   string   `xml:"start_time"`
		End     string   `xml:"end_time"`
		Granted []struct {
			Slots int `xml:"slots,attr"`
		} `xml:"granted_slots_list>granted_slots"`
	} `xml:"ar_summary"`
}

var reservationID = regexp.MustCompile(`advance reservation (\d+) has been granted`)

// Reserve implements lrm.Reserver. The account must be in the user set "arusers". A job can use a reservation only
// through the parallel environment that made it, so it must be as Spread as the reservation.
func (d *Driver) Reserve(ctx context.Context, r lrm.Reservation) (string, error) {
	shape := command.ShapeOf(r)
	if err := cmp.Or(command.CheckReservation(r), command.CheckPlain(shape)); err != nil {
		return "", err
	}
	user, err := d.run.User(ctx)
	if err != nil {
		return "", err
	}
	made, err := ask[reservations](ctx, d, "qrstat", "-u", user)
	if err != nil {
		return "", err
	}
	for _, m := range made.All {
		if m.Name == r.Tag {
			return m.ID, nil
		}
	}
	args, err := d.place(ctx, shape, true)
	if err != nil {
		return "", err
	}
	if time.Until(r.Start) > time.Second {
		args = append(args, "-a", r.Start.UTC().Format(command.Stamp))
	}
	args = slices.Concat([]string{"-N", string(r.Tag), "-d", command.Clock(r.Length)}, args)
	id, err := judge.Queue(ctx, d.utc, command.Call{Name: "qrsub", Args: args}, reservationID)
	return id, command.TakenIf(err, "no suitable queues")
}

// Reservations implements lrm.ReservationLister. The list has no sizes, so each of the first few takes a query.
func (d *Driver) Reservations(ctx context.Context) (all []negotiation.Reservation, err error) {
	const most = 50
	made, err := ask[reservations](ctx, d, "qrstat", "-u", "*")
	for _, m := range made.All[:min(len(made.All), most)] {
		detail, err := ask[reservations](ctx, d, "qrstat", "-ar", m.ID)
		if err != nil || len(detail.All) == 0 {
			continue // It has just ended.
		}
		r := negotiation.Reservation{Name: cmp.Or(string(m.Name), m.ID)}
		r.Start, _ = time.Parse(stamp, m.Start)
		r.End, _ = time.Parse(stamp, m.End)
		for _, granted := range detail.All[0].Granted {
			r.CPUs += granted.Slots
		}
		all = append(all, r)
	}
	return all, err
}

const stamp = "2006-01-02T15:04:05"

// Release implements lrm.Reserver.
func (d *Driver) Release(ctx context.Context, tag work.Tag) error { return d.remove(ctx, "qrdel", tag) }
