package disk

import "golang.org/x/sys/windows"

// Measure returns the usage of the disk that holds path, or zeros.
func Measure(path string) Usage {
	var available, total uint64
	name, err := windows.UTF16PtrFromString(path)
	if err != nil || windows.GetDiskFreeSpaceEx(name, &available, &total, nil) != nil {
		return Usage{}
	}
	return Usage{Bytes: int64(total), FreeBytes: int64(available)}
}
