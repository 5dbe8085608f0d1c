// Redraws the atlas from its controls. `packed` has a column for each template and readout, in
// hundredths of a degree, laid out as (layer, lat or lon, city).
export default ({cities, packed, selection, layer, template, readout, search, status, result}) => {
  const data = cities.data, count = data.label.length, radians = Math.PI / 180
  const layerIndex = layer.categories.indexOf(layer.value)
  const column = packed.data[`${template.value} ${readout.value}`]
  const [lat, lon] = [0, 1].map((axis) => {
    const start = (2 * layerIndex + axis) * count
    return Float32Array.from(data.label, (_, i) => column[start + i] == -32768 ? NaN : column[start + i] / 100)
  })
  const haversine = (degrees) => Math.sin(degrees * radians / 2) ** 2
  const error = lat.map((_, i) => 2 * 6371.0088 * Math.asin(Math.sqrt(
    haversine(lat[i] - data.true_lat[i]) +
    Math.cos(lat[i] * radians) * Math.cos(data.true_lat[i] * radians) * haversine(lon[i] - data.true_lon[i])
  )))
  cities.data = {...data, lat, lon, error}

  const formatKm = (x) => `${Math.round(x).toLocaleString("en")} km`
  const sorted = error.filter(Number.isFinite).sort(), middle = (sorted.length - 1) / 2
  status.text = `Median error: ${formatKm((sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2)}.`

  const query = search.value.trim().toLowerCase()
  const i = data.label.findIndex((label) => `${label.toLowerCase()},`.startsWith(`${query},`))
  const formatPosition = (a, b) => `${Math.abs(a).toFixed(1)}° ${a < 0 ? "S" : "N"}, ${Math.abs(b).toFixed(1)}° ${b < 0 ? "W" : "E"}`
  const selectValue = (values) => i < 0 ? [] : [values[i]]
  selection.data = {true_lat: selectValue(data.true_lat), true_lon: selectValue(data.true_lon), lat: selectValue(lat), lon: selectValue(lon)}
  result.text = i >= 0
    ? `${data.label[i]} (star) is at ${formatPosition(data.true_lat[i], data.true_lon[i])}, and is put at ${formatPosition(lat[i], lon[i])}: ${formatKm(error[i])} off.`
    : query && "No city here has that name."
}
