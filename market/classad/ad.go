package classad

import (
	"maps"
	"slices"
)

// Ad is a set of named expressions. Names ignore case. A nil *Ad is empty.
type Ad struct {
	attrs []Attr
	index map[string]int // by the name in lower case

	// An evaluation sets these on its own copy.
	outer *Ad // the record around this one
	peer  *Ad // the other party, on MY and TARGET
}

// Attr is an attribute of an ad.
type Attr struct {
	Name string
	Pos  Pos // of the name
	Expr *Expr
}

// NewAd makes an ad of constants, in the order of their names.
func NewAd(values map[string]Value) *Ad {
	ad := &Ad{attrs: make([]Attr, 0, len(values)), index: make(map[string]int, len(values))}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		ad.set(Attr{Name: name, Expr: constant(values[name])})
	}
	return ad
}

// constant returns the expression that the parser would make of v's text, so that a record joins the ad it is put in.
func constant(v Value) *Expr {
	switch v.kind {
	case KindRecord:
		return &Expr{op: opRecord, val: v}
	case KindList:
		list := &Expr{op: opList}
		for _, item := range v.list.args {
			list.args = append(list.args, constant(item.val))
		}
		return list
	default:
		return &Expr{val: v}
	}
}

// Attrs lists the attributes in the order written. A name given twice is listed once, with its last definition.
func (ad *Ad) Attrs() []Attr { return slices.Clone(ad.orEmpty().attrs) }

// Expr returns the expression of the ad's own attribute, or nil.
func (ad *Ad) Expr(name string) *Expr {
	if a := ad.orEmpty().find(lower(name)); a != nil {
		return a.Expr
	}
	return nil
}

// With returns a copy of ad with attrs added, in place of any of the same names. One with a nil Expr is left out.
func (ad *Ad) With(attrs ...Attr) *Ad {
	ad = ad.orEmpty()
	next := &Ad{attrs: ad.Attrs(), index: maps.Clone(ad.index), outer: ad.outer}
	for _, a := range attrs {
		if a.Expr != nil {
			next.set(a)
		}
	}
	return next
}

var emptyAd Ad

func (ad *Ad) orEmpty() *Ad {
	if ad == nil {
		return &emptyAd
	}
	return ad
}

func (ad *Ad) find(key string) *Attr {
	if i, ok := ad.index[key]; ok {
		return &ad.attrs[i]
	}
	return nil
}

func (ad *Ad) set(a Attr) {
	key := lower(a.Name)
	if old := ad.find(key); old != nil {
		*old = a
		return
	}
	if ad.index == nil {
		ad.index = map[string]int{}
	}
	ad.index[key] = len(ad.attrs)
	ad.attrs = append(ad.attrs, a)
}

// placed returns ad with the given surroundings.
func (ad *Ad) placed(outer, peer *Ad) Ad { return Ad{ad.attrs, ad.index, outer, peer} }

// facing returns ad, and the records around it, with peer as the other party.
func (ad *Ad) facing(peer *Ad) Ad {
	if ad.outer == nil {
		return ad.placed(nil, peer)
	}
	return ad.placed(new(ad.outer.facing(peer)), peer)
}
