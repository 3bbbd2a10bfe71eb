package config

import (
	"reflect"
	"slices"
	"strings"
)

// Variables returns the environment variables that the configuration names: in a key such as apiKeyEnv, or as ${NAME}.
func (c Config) Variables() []string {
	return slices.Compact(slices.Sorted(slices.Values(variablesIn(reflect.ValueOf(c), ""))))
}

// variablesIn visits every value, so that a new key needs no change here.
func variablesIn(v reflect.Value, key string) (names []string) {
	switch v.Kind() { //nolint:exhaustive // the others hold no text
	case reflect.String:
		if strings.HasSuffix(key, "Env") && v.Len() > 0 {
			return []string{v.String()}
		}
		for _, match := range reference.FindAllString(v.String(), -1) {
			if name, ok := strings.CutPrefix(match, "${"); ok {
				names = append(names, strings.TrimSuffix(name, "}"))
			}
		}
	case reflect.Pointer:
		return variablesIn(v.Elem(), key)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				names = append(names, variablesIn(value, field.Name)...)
			}
		}
	case reflect.Slice, reflect.Map:
		for _, value := range v.Seq2() {
			names = append(names, variablesIn(value, key)...)
		}
	}
	return names
}
