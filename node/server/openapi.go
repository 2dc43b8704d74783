package server

import (
	"net/http"
	"path"
	"reflect"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/souk/souk/market/money"
	"github.com/souk/souk/node/api"
)

const aboutAPI = `A node serves this on the Unix socket souk.sock in its home, and knows the caller's account from the kernel.

Durations are seconds, times RFC 3339, and money a decimal number of credits. A request about a job that another site of the
same owner holds is passed on to it. So is /v1/files/{sum}?job=ID, and any job, quote or file path under /v1/sites/{site}/.`

// glossary explains the parameters of paths and queries. One that it lacks is plain text.
var glossary = map[string]struct{ kind, meaning string }{
	"job":      {huma.TypeString, `An id such as lyon-42, its number alone, or "last". lyon-42.7 is a task, lyon-42.count a step, and lyon-42.count.7 a task of it.`},
	"site":     {huma.TypeString, "A site's name."},
	"sum":      {huma.TypeString, "The SHA-256 of the content, in lower-case hexadecimal."},
	"token":    {huma.TypeString, "The token in a notice of advice."},
	"limit":    {huma.TypeInteger, "The most to list; 100 by default."},
	"wait":     {huma.TypeNumber, "The most seconds to wait for the end."},
	"from":     {huma.TypeInteger, "The number of the first task, from 0."},
	"count":    {huma.TypeInteger, "The most tasks to list; all by default."},
	"state":    {huma.TypeString, "List only the tasks in this state."},
	"outputs":  {huma.TypeBoolean, "Include each task's output and files."},
	"eventful": {huma.TypeBoolean, "Leave out tasks that are done and left no output and no file."},
	"prefix":   {huma.TypeBoolean, "Stop after the first task that has not ended."},
	"task":     {huma.TypeInteger, "The task's number, from 0."},
	"attempt":  {huma.TypeInteger, "The attempt, from 1."},
	"stream":   {huma.TypeString, "stdout, the default, or stderr."},
	"offset":   {huma.TypeInteger, "How many bytes to skip."},
	"revision": {huma.TypeInteger, "The revision in the job's status when the files were listed."},
	"force":    {huma.TypeBoolean, "Remove it although it has files that were not fetched."},
	"since":    {huma.TypeString, "Leave out what last changed before this time."},
	"caller":   {huma.TypeBoolean, "Whether this end started the link."},
}

// OpenAPI describes the table of routes. It is built on demand, so that a node that is never asked pays nothing.
func OpenAPI(version string) *huma.OpenAPI {
	schemas := huma.NewMapRegistry("#/components/schemas/", schemaName)
	schemas.RegisterTypeAlias(reflect.TypeFor[money.Amount](), reflect.TypeFor[float64]())
	schemas.RegisterTypeAlias(reflect.TypeFor[money.Change](), reflect.TypeFor[float64]())
	doc := &huma.OpenAPI{
		OpenAPI: "3.1.0", Info: &huma.Info{Title: "Souk", Version: version, Description: aboutAPI},
		Components: &huma.Components{Schemas: schemas},
	}
	routes := new(Server).table()
	operations := make([]*huma.Operation, len(routes))
	for i, r := range routes {
		operations[i] = r.operation(schemas)
		doc.AddOperation(operations[i])
	}
	// Answers may gain fields, and their maps may be null. The types that only requests have come after, and stay strict.
	for _, schema := range schemas.Map() {
		schema.AdditionalProperties = nil
		for _, field := range schema.Properties {
			field.Nullable = field.Nullable || field.Type == huma.TypeObject
		}
	}
	for i, r := range routes {
		if r.in.media != "" {
			operations[i].RequestBody = &huma.RequestBody{Required: true, Content: r.in.describe(schemas)}
		}
	}
	return doc
}

func (s *Server) openAPI(w http.ResponseWriter, _ *http.Request) error {
	reply(w, http.StatusOK, OpenAPI(s.Node.Version))
	return nil
}

// schemaName tells job.Step from api.Step.
func schemaName(t reflect.Type, hint string) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name := huma.DefaultSchemaNamer(t, hint)
	if from := path.Base(t.PkgPath()); from != "api" {
		return strings.ToUpper(from[:1]) + from[1:] + name
	}
	return name
}

// operation describes all but the request's body.
func (r route) operation(schemas huma.Registry) *huma.Operation {
	method, where, _ := strings.Cut(r.pattern(), " ")
	status, success := http.StatusOK, &huma.Response{Description: "Done.", Content: r.out.describe(schemas)}
	if r.upgrade {
		status = http.StatusSwitchingProtocols
	} else if r.out.media == jsonLines {
		success.Description = "One such value a line. A list that cannot be finished ends in a broken connection."
	}
	op := &huma.Operation{Method: method, Path: where, Summary: r.summary, OperationID: strings.ToLower(method), Responses: map[string]*huma.Response{
		strconv.Itoa(status): success,
		"default": {
			Description: "400 and 404 blame the input, 403 the caller, and 409 is a refusal. 503 and 504 may pass: this node is stopping, or another is away.",
			Content:     content{plainJSON, reflect.TypeFor[api.Error]()}.describe(schemas),
		},
	}}
	if r.operator {
		op.Description = "Only the account that runs the node may call this."
	}
	for part := range strings.SplitSeq(strings.TrimPrefix(where, "/v1/"), "/") {
		name := strings.Trim(part, "{}")
		if name != part {
			op.Parameters, op.OperationID = append(op.Parameters, describeParameter("path", name)), op.OperationID+"-by"
		}
		op.OperationID += "-" + name
	}
	for _, name := range r.query() {
		op.Parameters = append(op.Parameters, describeParameter("query", name))
	}
	return op
}

func describeParameter(in, name string) *huma.Param {
	p := &huma.Param{Name: name, In: in, Required: in == "path", Schema: &huma.Schema{Type: huma.TypeString}}
	if entry, known := glossary[name]; known {
		p.Schema.Type, p.Description = entry.kind, entry.meaning
	}
	return p
}

func (c content) describe(schemas huma.Registry) map[string]*huma.MediaType {
	switch {
	case c.media == "":
		return nil
	case c.shape == nil:
		return map[string]*huma.MediaType{c.media: {}}
	}
	return map[string]*huma.MediaType{c.media: {Schema: schemas.Schema(c.shape, true, "")}}
}
