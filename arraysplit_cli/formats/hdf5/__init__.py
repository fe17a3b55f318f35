"""HDF5, and so netCDF-4 and MATLAB 7.3.

h5py runs one call at a time, so values avoid it where they can: contiguous data is a flat file,
and chunks with common filters are fetched raw and decoded on the calling thread.
"""

from arraysplit_cli.formats.hdf5.format import Hdf5

FORMAT = Hdf5()
