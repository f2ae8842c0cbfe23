"""What `rungway gpus` shows."""

from providers.protocol import StockLine, StockReport
from providers.runpod.catalog import Catalog


def stock_report(catalog: Catalog, everything: bool) -> StockReport:
    def line(gpu: str) -> StockLine:
        stock = {place: catalog.stock(gpu, place) for place in catalog.places}
        return StockLine(gpu, catalog.gpus[gpu]["memory"], catalog.hourly_usd(gpu), stock)

    listed = [line(gpu) for gpu in catalog.wanted_gpus()]
    whole = [line(gpu) for gpu in sorted(catalog.gpus, key=catalog.hourly_usd)]
    suggested, notes = None, list(catalog.notes)
    if listed and not listed[0].available:
        in_stock = sorted((each for each in listed if each.available), key=lambda each: each.hourly_usd)
        # With the whole list sold out, look beyond it, but not at less memory than the user would have taken.
        least = min(each.memory_gb for each in listed)
        in_stock = in_stock or [each for each in whole if each.available and each.memory_gb >= least][:3]
        if in_stock:
            suggested = list(dict.fromkeys(each.gpu for each in (*in_stock, *listed)))
        top = listed[0].gpu
        if elsewhere := [place for place in catalog.datacenters if catalog.stock(top, place) != "NONE"]:
            notes.append(f"{top} is in stock in {', '.join(elsewhere)}, outside your datacenters.")
    return StockReport(catalog.places, whole if everything else listed, suggested, notes)
