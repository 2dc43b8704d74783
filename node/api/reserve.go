package api

import (
	"time"

	"github.com/souk/souk/market/job"
	"github.com/souk/souk/market/money"
)

// Reservation is cores that are booked for a time, by souk reserve or for a co-allocation.
type Reservation struct {
	// ID is such as lyon-r3, or a job's id.
	ID   string `json:"id"`
	User string `json:"user,omitempty"`
	// State is negotiating, booked, starting while an allocation is awaited after the start, active or ended.
	State string `json:"state"`
	// Start and End are left out until there is a slot.
	Start time.Time  `json:"start,omitzero"`
	End   time.Time  `json:"end,omitzero"`
	Parts []job.Part `json:"parts"`
	// Resources is the counted ones.
	Resources map[string]int `json:"resources,omitempty"`
	// Guaranteed is set if no site's other users can take the cores. Otherwise the start is a forecast.
	Guaranteed bool `json:"guaranteed"`
	// Cost is the most that it can cost, until the sites' bills replace that.
	Cost money.Amount `json:"cost"`
	// Why is the last setback, or why it ended.
	Why string `json:"why,omitempty"`
}

// What a Bid says of the job's deadline.
const (
	Guaranteed = "guaranteed"
	Forecast   = "forecast"
	Missed     = "missed"
)
