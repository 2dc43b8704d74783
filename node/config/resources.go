package config

import (
	"errors"

	"go.yaml.in/yaml/v3"

	"github.com/souk/souk/market/job"
)

func (c *Config) setResources(mapping *yaml.Node) error {
	if mapping.Kind != yaml.MappingNode {
		return errors.New(`this takes indented names on the lines below, such as "matlab: 4"`)
	}
	c.Resources = map[string]int{}
	return eachEntry(mapping, func(name string) string { return name }, func(name string, value *yaml.Node) error {
		var n int
		err := one(&n, atLeast(0))(value)
		c.Resources[name] = n
		return errors.Join(job.CheckCountedName(name), err)
	})
}
