package availability

// Uptime counts how often a site was fit for work when its peer looked.
type Uptime struct{ Fit, Looks int }

// With adds one look.
func (u Uptime) With(fit bool) Uptime {
	if u.Looks++; fit {
		u.Fit++
	}
	return u
}

// Share is the part of the looks at which the site was fit, or zero before the first.
func (u Uptime) Share() float64 { return float64(u.Fit) / float64(max(u.Looks, 1)) }
