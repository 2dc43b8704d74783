package server

import (
	"errors"
	"net/http"
	"reflect"
	"strings"
)

// route is one row of the API. Its address is a pattern of http.ServeMux, and then perhaps "?name&name".
type route struct {
	address, summary string
	endpoint
}

func (r route) pattern() string {
	pattern, _, _ := strings.Cut(r.address, "?")
	return pattern
}

func (r route) query() []string {
	_, names, _ := strings.Cut(r.address, "?")
	return strings.FieldsFunc(names, func(c rune) bool { return c == '&' })
}

// endpoint is a handler, and what it reads and writes.
type endpoint struct {
	serve   handler
	in, out content
	// operator is set if only the node's own account may call, and upgrade if the connection leaves HTTP.
	operator, upgrade bool
}

// content is a body, or with no media type the lack of one. Only JSON has a shape.
type content struct {
	media string
	shape reflect.Type
}

const (
	plainJSON = "application/json"
	jsonLines = "application/jsonl"
	octets    = "application/octet-stream"
	plainText = "text/plain"
)

// acts is an endpoint that answers with no body.
func acts(h handler) endpoint { return endpoint{serve: h} }

// answers is an endpoint that answers with one JSON value.
func answers[T any](answer func(*http.Request) (T, error)) endpoint {
	return endpoint{out: content{plainJSON, reflect.TypeFor[T]()}, serve: func(w http.ResponseWriter, r *http.Request) error {
		value, err := answer(r)
		if err == nil {
			reply(w, http.StatusOK, value)
		}
		return err
	}}
}

// lists is an endpoint that writes one T a line, with stream.
func lists[T any](h handler) endpoint {
	return endpoint{serve: h, out: content{jsonLines, reflect.TypeFor[T]()}}
}

// sends is an endpoint that writes a body of its own kind.
func sends(media string, h handler) endpoint { return endpoint{serve: h, out: content{media: media}} }

func upgrades(h handler) endpoint { return endpoint{serve: h, upgrade: true} }

// takes declares that an endpoint reads a T, with body.
func takes[T any](e endpoint) endpoint {
	e.in = content{plainJSON, reflect.TypeFor[T]()}
	return e
}

// receives declares that an endpoint reads a body of its own kind.
func receives(media string, e endpoint) endpoint {
	e.in = content{media: media}
	return e
}

func forOperator(e endpoint) endpoint {
	serve := e.serve
	e.operator, e.serve = true, func(w http.ResponseWriter, r *http.Request) error {
		if user(r) != "" {
			return blame(http.StatusForbidden, errors.New("permission denied: only the account that runs this node may do that"))
		}
		return serve(w, r)
	}
	return e
}
