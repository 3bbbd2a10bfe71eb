package disk

import "golang.org/x/sys/windows"

// Space returns the size of the disk that holds path and what is free on it, or zeros.
func Space(path string) (size, free int64) {
	var available, total uint64
	name, err := windows.UTF16PtrFromString(path)
	if err != nil || windows.GetDiskFreeSpaceEx(name, &available, &total, nil) != nil {
		return 0, 0
	}
	return int64(total), int64(available)
}
